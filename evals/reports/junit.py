"""Writes results as JUnit XML, for a CI server."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..replaying import Result
from ..scoring import Scorecard, format_measure, measures_of

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(results: Sequence[Result | Scorecard]) -> str:
    root, failures = Element("testsuites"), sum(not result.passed for result in results)
    suite = SubElement(root, "testsuite", name="triga", tests=str(len(results)), failures=str(failures))
    for result in results:
        if isinstance(result, Result):
            seconds, output = result.seconds, result.prompt_changes
            kind, message = result.difference.kind if result.difference else "", str(result.difference)
        else:
            measures = measures_of(result.trials)
            seconds, output = (
                measures["seconds"],
                [f"{n} {format_measure(n, value)}" for n, value in measures.items()],
            )
            kind, message = "score", " ".join(result.faults())
        names = {"classname": result.path.parent.as_posix(), "name": result.path.stem}
        case = SubElement(suite, "testcase", names, time=f"{seconds:.3f}")
        if not result.passed:
            SubElement(case, "failure", type=kind, message=message).text = f"{result.path}: {message}"
        if output:
            SubElement(case, "system-out").text = "\n".join(output)
    indent(root)
    text = _NOT_IN_XML.sub("\ufffd", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
