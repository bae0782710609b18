"""The one error of this package."""


class SkillError(Exception):
    """A failure whose message is fit to show to a user or a model."""
