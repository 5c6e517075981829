"""Errors and warnings whose text is written for the user: the cause, then the fix."""


class CCTError(Exception):
    """Something the user can put right."""


class InputError(CCTError, ValueError):
    """An argument, parameter or file holds something that cannot be used."""


class MissingDataError(CCTError):
    """A data set is not in the data folder."""


class MissingWeightsError(CCTError):
    """A backbone's or a head's weights cannot be had."""


class MissingRecordError(CCTError):
    """A run has no record, and training is switched off."""


class CCTWarning(UserWarning):
    """The work goes on, but the user should know something about it."""
