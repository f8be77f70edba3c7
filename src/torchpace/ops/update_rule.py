"""What Python tells the optimizers' kernel. Imports no numba."""

from typing import NamedTuple

SGD, ADAM, ADADELTA, RMSPROP, ADAGRAD = range(5)


class UpdateRule(NamedTuple):
    formula: float
    lr: float
    weight_decay: float
    maximize: float
    eps: float
    momentum: float  # also Adam's beta1
    decay: float  # Adam's beta2, Adadelta's rho, RMSprop's alpha, Adagrad's lr_decay
    dampening: float
    variant: float  # SGD's nesterov, Adam's amsgrad, RMSprop's centered
    is_decoupled: float  # the weight decay, as in AdamW
