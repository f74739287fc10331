"""The base of the Beam transforms that `ptransform_analyzer` runs."""

import apache_beam as beam


class PTransformAnalyzer(beam.PTransform):
    """Before it is expanded, `base_temp_dir` is set to a folder that all workers reach."""

    base_temp_dir: str | None = None
