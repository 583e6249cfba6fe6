"""JUnit XML: a suite for each model on each target, and a test for each cause."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from refinterp.report import wording
from refinterp.results import Finding, Report, Result
from refinterp.sweep.baseline import Comparison
from refinterp.text import printable, printable_lines


def render(report: Report, comparison: Comparison | None = None) -> str:
    """A fault is a failure, and what was not judged is an error. What a baseline excuses is skipped."""
    root = Element("testsuites", name="refinterp")
    unexcused = (*comparison.new.results, *comparison.added.results) if comparison else report.results
    by_key = {_key(result): result for result in unexcused}
    for result in report.results:
        root.append(_suite(result, by_key.get(_key(result)) if comparison else result, report.strict))
    _total(root)
    del root.attrib["skipped"]  # the schema has it only for a suite
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _key(result: Result) -> tuple[str, str, str]:
    return result.model, result.target, result.version


def _suite(result: Result, unexcused: Result | None, strict: bool) -> Element:
    """`unexcused` is the part of the result that counts against it. With `strict`, its cautions do too."""
    suite = Element("testsuite", name=printable(f"{result.model} on {result.target}", 300))
    facts = {"version": result.version, "judged": str(result.judged), "cpu": result.cpu, **result.settings}
    if result.sharpness is not None:
        facts["sharpness"] = f"{result.sharpness:.3g}"
    properties = SubElement(suite, "properties")
    for name, value in facts.items():
        SubElement(properties, "property", name=printable(name), value=printable(value))
    counted: set[Finding] = set(unexcused.findings if unexcused else ())
    for cause in wording.causes(result):
        tag = "skipped" if counted.isdisjoint(cause.findings) else "failure" if cause.first.is_fault else "error"
        lines = [cause.first.attributes, *cause.details, f"{result.unit}s: {', '.join(cause.nodes)}"]
        _problem(_case(suite, cause.title), tag, cause.first.kind, cause.gist, lines)
    error = (unexcused and unexcused.error) or result.error
    if error or not result.findings:
        case = _case(suite, f"every {result.unit} is right")
        if error or not result.judged:
            tag = "error" if unexcused and (unexcused.error or not unexcused.judged) else "skipped"
            _problem(case, tag, wording.status(result), error or wording.outcome(result), printable_lines(error))
    cautions = [f"caution: {wording.describe_caution(caution)}" for caution in result.cautions]
    for caution in result.cautions if strict else ():
        lines = [f"{result.unit}s: {', '.join(caution.nodes)}"]
        _problem(_case(suite, wording.describe_caution(caution)), "failure", caution.kind, caution.message, lines)
    SubElement(suite, "system-out").text = _text(
        [wording.outcome(result), *cautions, *result.inputs, *result.notes, *wording.coverage(result)]
    )
    _total(suite)
    return suite


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))


def _problem(case: Element, tag: str, kind: str, message: str, lines: list[str]) -> None:
    if tag == "skipped":
        SubElement(case, tag, message=printable(f"known from the baseline: {message}"))
    else:
        SubElement(case, tag, type=kind, message=printable(message)).text = _text(lines)


def _text(lines: list[str]) -> str:
    return "\n".join(printable(line) for line in lines if line)


def _total(element: Element) -> None:
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))
