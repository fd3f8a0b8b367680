"""The YAML file of a trained VB-HMM, which includes the spectrum settings that the model is valid for."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from bnp_audition.errors import InputError
from bnp_audition.localization.music import MusicSettings
from bnp_audition.tracking.music.vb_hmm import VbHmm
from bnp_audition.utils.array_types import Array
from bnp_audition.utils.yaml_files import read_yaml_mapping

FORMAT_VERSION = 1
FILE_PREFIX = "# bnp_audition tracking model"
# The keys under `transitions`, in the order of the rows of `VbHmm.transition_counts`.
_TRANSITION_KEYS = ("off_alone", "off_beside_on", "on_alone", "on_beside_on")
# The key of each emission parameter in the file, and its field in `VbHmm`.
_EMISSION_FIELDS = {
    "mean_db": "mean_db",
    "strength": "mean_pseudocount",
    "shape": "precision_shape",
    "rate": "precision_rate",
}


@dataclass(frozen=True)
class TrainedModel:
    """A trained model for the `music` tracker.

    Attributes:
        hmm: The posterior over the parameters of the hidden Markov model.
        microphone_count: The number of microphones in the array that it was trained with.
        spectrum_settings: The settings of the MUSIC spectra that it was trained on.
    """

    hmm: VbHmm
    microphone_count: int
    spectrum_settings: MusicSettings

    def apply_spectrum_settings[SettingsT: MusicSettings](
        self, microphone_count: int, settings: SettingsT
    ) -> SettingsT:
        """Return `settings` with the spectrum settings of the training, since each affects the spectrum's scale.

        Raises `InputError` if `microphone_count` differs from that of the training.
        """
        if microphone_count != self.microphone_count:
            raise InputError(
                f"The model was trained on {self.microphone_count} microphones but the array has {microphone_count}; "
                "train a model with this array."
            )
        return replace(settings, **asdict(self.spectrum_settings))

    def to_yaml(self) -> str:
        """Return the text of the model file, which `load_model` reads."""
        content = {
            "version": FORMAT_VERSION,
            "microphones": self.microphone_count,
            "spectrum": asdict(self.spectrum_settings),
            **{key: getattr(self.hmm, field_name).tolist() for key, field_name in _EMISSION_FIELDS.items()},
            "transitions": dict(zip(_TRANSITION_KEYS, self.hmm.transition_counts.tolist(), strict=True)),
        }
        body = yaml.safe_dump(content, sort_keys=False, default_flow_style=None)
        return f"{FILE_PREFIX}\n# Each pair is [off, on].\n{body}"


def load_model(path: str | os.PathLike[str]) -> TrainedModel:
    """Read the model file at `path`. Raises `InputError` if it is not a valid model."""
    required_keys = ["microphones", "spectrum", *_EMISSION_FIELDS, "transitions"]
    content = read_yaml_mapping(Path(path), "a trained model", max_version=FORMAT_VERSION, required_keys=required_keys)
    try:
        return _parse_model(content)
    except (KeyError, TypeError, ValueError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is a corrupt model ({reason}); create it again with `bnp-audition train`.") from error


def _parse_model(content: dict[str, Any]) -> TrainedModel:
    transition_counts = np.array([_parse_state_pair(content["transitions"], key) for key in _TRANSITION_KEYS])
    emission_parameters = {field_name: _parse_state_pair(content, key) for key, field_name in _EMISSION_FIELDS.items()}
    spectrum_settings = {
        name: type(default)(content["spectrum"][name]) for name, default in asdict(MusicSettings()).items()
    }
    hmm = VbHmm(transition_counts, **emission_parameters)
    return TrainedModel(hmm, int(content["microphones"]), MusicSettings(**spectrum_settings))


def _parse_state_pair(mapping: dict[str, Any], key: str) -> Array:
    """Return the [off, on] values under `key`, which must be finite and, except for `mean_db`, positive."""
    values = np.array(mapping[key], float).ravel()
    if len(values) != 2 or not np.isfinite(values).all():
        raise ValueError(f"expected 2 finite numbers for {key}, got {values.tolist()}")
    if key != "mean_db" and (values <= 0).any():
        raise ValueError(f"expected positive numbers for {key}, got {values.tolist()}")
    return values
