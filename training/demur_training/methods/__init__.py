"""Training methods. A new one is a file here and a line in METHODS."""

from demur_training.methods.adafocal import AdaFocal
from demur_training.methods.brier import Brier
from demur_training.methods.flsd53 import Flsd53
from demur_training.methods.fsr import Fsr
from demur_training.methods.gamblers import Gamblers
from demur_training.methods.ibr import Ibr
from demur_training.methods.l2r import L2r
from demur_training.methods.mbr import Mbr
from demur_training.methods.method import Batch, Method, Step, Task
from demur_training.methods.mmce import Mmce
from demur_training.methods.mwn import Mwn
from demur_training.methods.revar_pv import RevarPv
from demur_training.methods.sat import Sat
from demur_training.methods.selectivenet import SelectiveNet
from demur_training.methods.trusted import Revar
from demur_training.methods.vr import Vr

METHODS: dict[str, type[Method]] = {
    "revar": Revar,
    "revar-pv": RevarPv,
    "ibr": Ibr,
    "erm": Method,
    "vr": Vr,
    "mbr": Mbr,
    "mwn": Mwn,
    "l2r": L2r,
    "fsr": Fsr,
    "selectivenet": SelectiveNet,
    "gamblers": Gamblers,
    "sat": Sat,
    "mmce": Mmce,
    "brier": Brier,
    "flsd53": Flsd53,
    "adafocal": AdaFocal,
}

__all__ = ["METHODS", "Batch", "Method", "Step", "Task"]
