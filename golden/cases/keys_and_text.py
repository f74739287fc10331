"""Per-key statistics, and the text and sparse mappers. Comes in through ExampleProtoCoder."""

import tensorflow as tf

from cases.case import FLOAT, TEXT, Case, per_row

SPEC = {
    "key": TEXT,
    "x": FLOAT,
    "pair": tf.io.FixedLenFeature([2], tf.float32),
    "sentence": TEXT,
    "nested": tf.io.RaggedFeature(
        tf.int64, "ids", [tf.io.RaggedFeature.RowLengths("lengths")], tf.int64
    ),
}
SENTENCES = ["the cat sat", "the dog sat on the cat", "", "a dog", "cat cat cat", "on and on"]


def preprocess(tft, inputs):
    key, x, pair = inputs["key"], inputs["x"], inputs["pair"]
    words = tf.compat.v1.string_split(inputs["sentence"])
    ids = tft.compute_and_apply_vocabulary(words, vocab_filename="words", num_oov_buckets=1)
    results = {}
    results["keys"], results["key counts"] = tft.count_per_key(key)
    results["category counts"], results["categories"] = tft.histogram(key, categorical=True)
    tft.count_per_key(key, "key_counts")
    terms, weights = tft.tfidf(ids, 8)
    long_words = tf.sparse.retain(words, tf.strings.length(words.values) > 2)
    return {
        # The number of keys is static only in v2.
        **per_row({name: tf.reshape(value, [3]) for name, value in results.items()}, x),
        "z_score": tft.scale_to_z_score_per_key(x, key),
        "z_score from a file": tft.scale_to_z_score_per_key(
            x, key, key_vocabulary_filename="moments"
        ),
        "z_score elementwise": tft.scale_to_z_score_per_key(pair, key, elementwise=True),
        "0_1": tft.scale_to_0_1_per_key(x, key),
        "0_1 from a file": tft.scale_to_0_1_per_key(x, key, key_vocabulary_filename="ranges"),
        "min_max": tft.scale_by_min_max_per_key(x, key, -1.0, 1.0),
        "bucketize": tft.bucketize_per_key(x, key, 3),
        "density": tft.estimated_probability_density(key, categorical=True),
        "tfidf terms": terms,
        "tfidf weights": weights,
        "tfidf unsmoothed": tft.tfidf(ids, 8, smooth=False)[1],
        "document_frequency": tft.experimental.document_frequency(ids, 8),
        "idf": tft.experimental.idf(ids, 8),
        "ngrams": tft.ngrams(words, (1, 2), "_"),
        "bag_of_words": tft.bag_of_words(words, (1, 2), " "),
        "word_count": tft.word_count(words),
        "hash": tft.hash_strings(words, 11),
        "hash keyed": tft.hash_strings(key, 1000, key=[3, 5]),
        "deduplicated": tft.deduplicate_tensor_per_row(words),
        "segment_indices": words.with_values(tft.segment_indices(words.indices[:, 0])),
        "left aligned": tft.sparse_tensor_left_align(long_words),
        "dense": tft.sparse_tensor_to_dense_with_shape(ids, [None, 6], -1),
        "nested ids": tft.compute_and_apply_vocabulary(inputs["nested"], vocab_filename="nested"),
    }


def row(i, key, sentence):
    lengths = [(i + j) % 3 for j in range(i % 3)]
    return {
        "key": key,
        "x": i * i % 19 * 0.5 - 2,
        "pair": [float(i % 5), i * 3 % 7 - 1.5],
        "sentence": sentence,
        "ids": [(i + j) % 4 for j in range(sum(lengths))],
        "lengths": lengths,
    }


CASE = Case(
    preprocess,
    SPEC,
    [row(i, key, SENTENCES[i % 6]) for i, key in enumerate("abcabaacbabcabb")],
    [
        row(20, "a", "the cat and the bird"),
        row(4, "b", ""),
        row(22, "c", "on a dog on a dog"),
        row(23, "unknown", "cat"),
    ],
    way_in="examples",
)
