"""Analyzers that wait for others, annotations and the user's own parts. Comes in as batches."""

import apache_beam as beam
import numpy as np
import tensorflow as tf

from cases.case import FLOAT, TEXT, Case, per_row

SPEC = {"x": FLOAT, "word": TEXT, "ids": tf.io.VarLenFeature(tf.int64)}


class SumOfCubes(beam.PTransform):
    def expand(self, batches):
        cubes = batches | beam.Map(lambda batch: float(np.sum(batch[0].astype(float) ** 3)))
        return cubes | beam.CombineGlobally(sum) | "Array" >> beam.Map(np.float32)


def fixed_table():
    return tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(["b", "c"], [0.5, 4.0]), 1.0
    )


def preprocess(tft, inputs):
    x, word = inputs["x"], inputs["word"]
    # Four phases: a mean, a range, boundaries, and a vocabulary of the buckets.
    centred = x - tft.mean(x)
    squared = tft.scale_to_0_1(centred * centred)
    bucket = tft.bucketize(squared, 4)
    rank = tft.compute_and_apply_vocabulary(bucket, vocab_filename="buckets")
    # Here only a table leads from one phase to the next.
    words = tft.vocabulary(word, vocab_filename="words")
    tft.annotate_asset("another name", "words")
    word_id = tft.apply_vocabulary(word, words)
    is_v2 = tf.inside_function()
    table = tft.make_and_track_object(fixed_table, "factors") if is_v2 else fixed_table()
    factor = table.lookup(word)
    (cubes,) = tft.experimental.ptransform_analyzer([centred], SumOfCubes(), [tf.float32], [[]])
    ids = inputs["ids"]
    at = tf.stack([ids.indices[:, 0], ids.values], axis=1)
    hot, gaps = (
        tf.SparseTensor(at, ids.values + offset, [ids.dense_shape[0], 9]) for offset in (1, 2)
    )
    tft.experimental.annotate_sparse_output_shape(hot, [9])
    tft.experimental.annotate_true_sparse_output(gaps)
    return {
        **per_row({"cubes": cubes, "mean id": tft.mean(word_id)}, x),
        "squared": squared,
        "rank": rank,
        "scaled id": tft.scale_to_z_score(word_id),
        "scaled factor": tft.scale_to_0_1(factor),
        "sparse with a shape": hot,
        "sparse with gaps": gaps,
    }


def row(i, word):
    return {"x": i * i % 23 * 0.75, "word": word, "ids": [j for j in range(9) if (i + j) % 4 == 0]}


CASE = Case(
    preprocess,
    SPEC,
    [row(i, word) for i, word in enumerate("abacabadabacabaeb")],
    [{**row(i, word), "x": i * 5.0 - 2.2} for i, word in enumerate("aecz")],
    way_in="batches",
)
