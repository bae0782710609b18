"""Signatures on cards, and the public key that verifies them."""

from pathlib import Path

from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1, EllipticCurvePrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from jwt.algorithms import ECAlgorithm
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import digest

KEYS_PATH = "/.well-known/jwks.json"


class Signer:
    def __init__(self, path: Path, public_url: str) -> None:
        try:
            key = load_pem_private_key(pem := path.read_bytes(), None)
            if not (isinstance(key, EllipticCurvePrivateKey) and isinstance(key.curve, SECP256R1)):
                raise ValueError("it is not a P-256 key")
        except (OSError, ValueError, TypeError) as error:
            raise ShoalError(
                f"http.signing_key: cannot use {path}: {error}", Cause.INVALID
            ) from None
        public = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
        self.key_id = digest(public)[:16]
        self._keys = {"keys": [public | {"kid": self.key_id, "alg": "ES256", "use": "sig"}]}
        keys_url = public_url.rstrip("/") + KEYS_PATH
        self._sign = create_agent_card_signer(
            pem, {"alg": "ES256", "typ": "JOSE", "kid": self.key_id, "jku": keys_url}
        )

    def sign(self, card: AgentCard) -> AgentCard:
        return self._sign(card)

    async def serve_keys(self, request: Request) -> Response:
        return JSONResponse(self._keys)
