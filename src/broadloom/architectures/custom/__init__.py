"""A user's own network as an architecture.

- `architecture`: `Custom`, which puts the parts below together for one table.
- `network_inputs`: which inputs the network gets, and in which order.
- `output_range`: which values its last layer can give.
- `network`: `CustomNetwork`, the user's layers with what turns their result into logits.
- `loading`: giving a loaded model the user's code again.
"""

from broadloom.architectures.custom.architecture import Custom
from broadloom.architectures.custom.loading import attach
from broadloom.architectures.custom.network import CustomNetwork

__all__ = ["Custom", "CustomNetwork", "attach"]
