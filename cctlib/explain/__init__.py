"""One decision and its picture; the audit of a model. Only the pictures load Matplotlib."""

from cctlib.explain.auditing import Audit, agreement, audit, audit_functions, audit_head
from cctlib.explain.decision import Concept, Explanation
