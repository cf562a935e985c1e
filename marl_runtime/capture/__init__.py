"""Runs a function of tensors without Python: its operations are recorded once, and then repeated.

A repeat gives the same bits as the function, so whether and when it is used never shows in a result.
"""

from marl_runtime.capture.captured import Captured
from marl_runtime.capture.marks import afterwards, assumed, varying
from marl_runtime.capture.recording import is_unwatched, launch

__all__ = ["Captured", "afterwards", "assumed", "is_unwatched", "launch", "varying"]
