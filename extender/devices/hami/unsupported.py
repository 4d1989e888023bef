"""What HAMi's scheduler, or another one, shares. A device source that claims a name overrides this."""

import re

SHARED_RESOURCE = re.compile(
    r"(cambricon\.com|hygon\.com|metax-tech\.com|enflame\.com|kunlunxin\.com|vastaitech\.com|birentech\.com"
    r"|mthreads\.com|iluvatar\.ai)/|huawei\.com/Ascend|aws\.amazon\.com/neuron|amd\.com/gpu(mem|cores)"
    r"|aliyun\.com/gpu-|volcano\.sh/v?gpu-"
)
REGISTRATION = re.compile(r"hami\.io/node-(.+-register|register-.+)")
# Node annotations by which HAMi ranks nodes.
NODE_SCORES = ("metax-tech.com/gpu.topology.losses", "metax-tech.com/gpu.topology.scores")
