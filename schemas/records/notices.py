"""What a run tells its user about the model that it made."""

import re
from typing import Any, Literal, TypeAlias

from incdt_schemas.errors import quoted
from incdt_schemas.records.record import Record

# Names the notices that a later run replaces or drops, so that their wording is free to change.
Cause: TypeAlias = Literal[
    "one_leaf",
    "stopped",
    "leak",
    "mistyped",
    "lost_reservoir",
    "unfinished_file",
    "repeated_id",
    "merged_categories",
    "copies",
    "amount",
    "idle_setting",
    "sorted",
    "one_class_at_the_end",
]

# The first release stored no causes. These are its sentences, which can no longer change.
_CAUSE_OF_SENTENCE: dict[str, Cause] = {
    "The tree is one leaf, because": "one_leaf",
    "Learning has stopped": "stopped",
    "gives the label away": "leak",
    ".* has forgotten the rows of a deleted reservoir": "lost_reservoir",
    "The stream has learnt only the start of": "unfinished_file",
    "repeats, with": "repeated_id",
    r"has [\d,]+ values or more; all but": "merged_categories",
}


class Notice(Record):
    """Something about a run that its user should know."""

    topic: Literal["left_out", "warning"]
    column: str | None = None
    text: str
    cause: Cause | None = None

    def __str__(self) -> str:
        subject = f"{quoted(self.column)} {'is left out: ' * (self.topic == 'left_out')}" if self.column else ""
        return subject + self.text


def warning(text: str, *, column: str | None = None, cause: Cause | None = None) -> Notice:
    return Notice(topic="warning", column=column, text=text, cause=cause)


def with_cause(stored: Any) -> Any:
    """For a notice's JSON, which may come from the first release."""
    if not isinstance(stored, dict) or "cause" in stored:
        return stored
    causes = (cause for sentence, cause in _CAUSE_OF_SENTENCE.items() if re.match(sentence, str(stored.get("text"))))
    return stored | {"cause": next(causes, None)}
