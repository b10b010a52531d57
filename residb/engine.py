"""For a plugin or a study that runs the model itself. These names stay as they are.

Importing this imports torch, so a plugin does that inside the function that needs it.
"""

from ingest.model.engine.edits import Edit, add, set_to
from ingest.model.engine.passages import Passages
from ingest.model.engine.readouts import Readout, activation, loss
from ingest.model.sites import Part, Site

__all__ = ["Edit", "Part", "Passages", "Readout", "Site", "activation", "add", "loss", "set_to"]
