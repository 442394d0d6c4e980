"""An encoder fine-tuned to predict each column's quality and answer length."""

import torch
from torch import Tensor, nn

from router_ml.arrays import Ints
from router_train.encoders import Encoder, Transformer
from router_train.head import fit_head
from router_train.lesson import Lesson
from router_train.linear import Design, Linear, Loss, constant, cross_validate
from router_train.targets import length_loss, quality_loss
from router_train.tuning import Objective, tune

MARGIN = 1.0


def probe(lesson: Lesson, embeddings: Tensor, loss: Loss, guess: Tensor) -> Linear:
    """A linear model on the untuned vectors. Tuning from it, not from noise, spares the encoder."""
    design, targets = Design.of(embeddings[lesson.fit]), lesson.targets.take(lesson.fit)
    return cross_validate(
        design, targets, loss, constant(design, targets, loss, guess), lesson.fit.tensor_split(3)
    )[0]


class Classifier(Objective):
    def __init__(self, lesson: Lesson, encoder: Encoder, embeddings: Tensor) -> None:
        super().__init__()
        self.lesson, self.encoder = lesson, encoder
        typical = lesson.targets.typical_log_tokens()
        parts = (
            probe(lesson, embeddings, quality_loss, 0 * typical),
            probe(lesson, embeddings, length_loss, typical),
        )
        self.weights = nn.Parameter(torch.cat([part.weights for part in parts], 1))
        self.bias = nn.Parameter(torch.cat([part.bias for part in parts]))

    def forward(self, rows: Ints) -> Tensor:
        embeddings = self.encoder.batch([self.lesson.ids[row] for row in rows])
        logits, log_tokens = (embeddings @ self.weights + self.bias).chunk(2, 1)
        targets = self.lesson.targets.take(rows, logits.device)
        return (quality_loss(logits, targets) + length_loss(log_tokens, targets)).mean()

    def validate(self) -> Tensor:
        device = self.bias.device
        embeddings = self.encoder.embed(self.lesson.ids[self.lesson.fit_rows :]).to(device)
        logits = (embeddings @ self.weights + self.bias).chunk(2, 1)[0]
        return quality_loss(logits, self.lesson.targets.take(self.lesson.validation, device))


def learn(lesson: Lesson, encoder: Transformer) -> tuple[Encoder, nn.Module]:
    embeddings = encoder.embed(lesson.ids, recentre=True)
    classifier = Classifier(lesson, encoder, embeddings).to(encoder.centre.device)
    if not tune(classifier, lesson, MARGIN):
        return encoder, fit_head(lesson, embeddings)
    return encoder, fit_head(
        lesson, encoder.embed(lesson.ids), classifier.weights.detach().cpu().chunk(2, 1)[0]
    )
