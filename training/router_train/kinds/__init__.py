"""The kinds of router. Each turns a lesson and a pretrained encoder into an encoder and a head."""

from collections.abc import Callable

from torch import nn

from router_ml.manifest import Kind
from router_train.encoders import Encoder, Transformer
from router_train.kinds import classifier, dual_encoder, knn, static
from router_train.lesson import Lesson

KINDS: dict[Kind, Callable[[Lesson, Transformer], tuple[Encoder, nn.Module]]] = {
    "classifier": classifier.learn,
    "dual-encoder": dual_encoder.learn,
    "static": static.learn,
    "knn": knn.learn,
}
