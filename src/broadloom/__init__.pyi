from . import losses as losses
from . import metrics as metrics
from . import nn as nn
from .api import inspect as inspect
from .api import train as train
from .columns import bucketized as bucketized
from .columns import crossed as crossed
from .columns import date as date
from .columns import date_part as date_part
from .columns import embedding as embedding
from .columns import fit_columns as fit_columns
from .columns import hashed as hashed
from .columns import identity as identity
from .columns import indicator as indicator
from .columns import numeric as numeric
from .columns import shared_embedding as shared_embedding
from .columns import vocabulary as vocabulary
from .columns import weighted as weighted
from .errors import BroadloomError as BroadloomError
from .evaluation import Evaluation as Evaluation
from .model import Model as Model
from .model import load as load
from .models import DNN as DNN
from .models import Linear as Linear
from .models import WideDeep as WideDeep
from .optimizers import Optimizer as Optimizer

__version__: str
