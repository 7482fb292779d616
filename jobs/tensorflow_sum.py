"""Train a Keras model on a CodedSum. Any framework works so: send weights, and sum gradients.

mpiexec -n 5 python jobs/tensorflow_sum.py
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

import codedla

PARTS = 8


def build() -> Any:
    layers = [keras.Input((2,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)]
    return keras.Sequential(layers)


def load(part: int) -> tuple[Any, np.ndarray, np.ndarray]:
    x = np.random.default_rng(part).uniform(-1, 1, (64, 2)).astype(np.float32)
    return build(), x, x[:, :1] * x[:, 1:]


def loss_and_gradients(weights: list[np.ndarray], part: Any) -> tuple[np.ndarray, ...]:
    model, x, y = part
    model.set_weights(weights)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((model(x) - y) ** 2) / PARTS
    return tuple(each.numpy() for each in (loss, *tape.gradient(loss, model.trainable_weights)))


def main(pool: Any) -> None:
    keras.utils.set_random_seed(0)
    model, optimizer = build(), keras.optimizers.Adam(0.05)
    with codedla.CodedSum(pool, loss_and_gradients, range(PARTS), load=load, stragglers=1) as total:
        for step in range(101):
            loss, *gradients = total(model.get_weights())
            optimizer.apply(gradients, model.trainable_weights)
            if step % 25 == 0:
                print(f"step {step}: loss {loss:.5f}")


codedla.run(main, timeout=600)
