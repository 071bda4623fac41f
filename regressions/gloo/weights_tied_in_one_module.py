"""zero_to_fp32 leaves out the second name of a weight that one module holds twice."""

import job
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint


def main() -> None:
    model = job.Scale(2)
    model.again = model.weight
    job.engine_of(model).save_checkpoint("saved")
    names = set(get_fp32_state_dict_from_zero_checkpoint("saved"))
    assert names == {"weight", "again"}, f"the export has {names}"


job.run(main)
