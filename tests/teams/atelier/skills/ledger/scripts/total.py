import json
import sys
from pathlib import Path

amounts = Path(json.load(sys.stdin)["path"]).read_text().split()
Path("out").mkdir(exist_ok=True)
Path("out/count.txt").write_text(str(len(amounts)))
print(json.dumps({"total": sum(map(int, amounts)) if amounts else None}))
