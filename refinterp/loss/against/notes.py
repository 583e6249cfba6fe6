"""What a user should know before acting on the list of nodes to keep."""

from collections.abc import Iterator

from refinterp.loss.against.pairing import Pairing
from refinterp.loss.formats import Quantiser
from refinterp.loss.measure import InputSet
from refinterp.loss.mixture import Mixture
from refinterp.loss.study import Study

_ALIKE = 2


def about_the_pairing(mixture: Mixture, inputs: InputSet, loss: float) -> Iterator[str]:
    """With nothing kept the mixture is the other model, which tests the pairing."""
    own = inputs.measure(lambda values: mixture.run(values, mixture.keeping(frozenset()))).loss
    if max(own, loss) > _ALIKE * min(own, loss) + 1e-5 and min(own, loss) < 0.5:
        yield "the paired stages don't add up to the lowered model, so trust only the loss with nothing kept"


def about_tools(pairing: Pairing, found: Study) -> Iterator[str]:
    calls = [step.call for step in pairing.other.steps.values()]
    if any((asked := call.operator.allowance.lowering) and asked(call.attributes) for call in calls):
        yield "some nodes permit a lower precision inside, as accuracy_level does; what that loses is not counted"
    if found.kept and any(source.format and source.format.name == "float16" for source in found.mixture.sources):
        yield (
            "onnxruntime's converter casts to float16 and back between the nodes of node_block_list, which can undo "
            "this; `--to float16 -o FILE` writes a model without those Casts"
        )
    units = [found.mixture.units[number] for number in sorted(found.kept)]
    is_dynamic = any(isinstance(each.format, Quantiser) and each.format.is_dynamic for each in found.mixture.sources)
    if is_dynamic and (name := next((unit.names[0] for unit in units if unit.operator == "Gemm"), None)):
        yield f"quantize_dynamic renames each Gemm before it reads the list, so exclude {name} as {name}_MatMul"
    kept = {name for unit in units for name in unit.names}
    if any(not node.proto.name and node.name in kept for node in pairing.original.model.nodes):
        yield "nodes without a name go by their first output; name them before you exclude them in a tool"
