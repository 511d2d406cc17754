"""junit.xml, which fails exactly when the gate fails."""

from collections import defaultdict
from xml.etree import ElementTree

from nngate.errors import one_line
from nngate.report.summary import Summary, account, headline, subject
from nngate.results import Result, Status, Verdict

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(summary: Summary) -> bytes:
    root = ElementTree.Element("testsuites", name="nngate")
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in summary.results:
        groups[f"{result.suite}: {subject(result)}"].append(result)
    for name, results in groups.items():
        suite = ElementTree.SubElement(root, "testsuite", name=one_line(name))
        suite.extend(_case(result, summary.strict) for result in results)
    if summary.faults:
        suite = ElementTree.SubElement(root, "testsuite", name="gate")
        for fault in map(one_line, summary.faults):
            case = ElementTree.SubElement(suite, "testcase", classname="gate", name=fault, time="0")
            ElementTree.SubElement(case, "failure", message=fault, type="gate")
    for element in (root, *root):
        cases = list(element.iter("testcase"))
        element.set("tests", str(len(cases)))
        element.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
        for attribute, tag in _COUNTED.items():
            if element is not root or tag != "skipped":  # Jenkins's schema has none on the root.
                element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _case(result: Result, strict: bool) -> ElementTree.Element:
    name = one_line(result.id, 2000)
    case = ElementTree.Element(
        "testcase", classname=result.suite, name=name, time=f"{result.seconds:.3f}"
    )
    message = one_line(f"{result.verdict}: {headline(result)}", 1000)
    if result.fails_gate(strict) or result.verdict is Verdict.UNTESTED:
        tag = "error" if result.verdict is Verdict.UNTESTED else "failure"
        text = "\n".join(account(result))
        ElementTree.SubElement(case, tag, message=message, type=result.status).text = text
    elif result.status is not Status.PASS:
        kind = "compiled" if result.status is Status.COMPILED else "xfail"
        ElementTree.SubElement(case, "skipped", message=message, type=kind)
    return case
