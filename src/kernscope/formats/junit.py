"""JUnit XML, with a test case for each kernel."""

import re
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from kernscope.model.results import KernelResult

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(mode: str, kernels: Sequence[KernelResult], regressions: Mapping[int, str]) -> bytes:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=f"kernscope {mode}")
    for index, kernel in enumerate(kernels):
        case = ElementTree.SubElement(
            suite, "testcase", classname=f"kernscope.{mode}", name=_clean(kernel.id)
        )
        if kernel.verdict != "correct":
            tag = "error" if kernel.verdict == "error" else "failure"
            problem = ElementTree.SubElement(
                case, tag, type=kernel.verdict, message=_clean(kernel.reason)
            )
            problem.text = _clean(kernel.reproduce or "")
        elif index in regressions:
            ElementTree.SubElement(case, "failure", type="regression", message=regressions[index])
        if kernel.timing:
            case.set("time", f"{kernel.timing.time_us / 1e6:.9f}")
    for element in (suites, suite):
        element.set("tests", str(len(kernels)))
        element.set("failures", str(len(suite.findall("*/failure"))))
        element.set("errors", str(len(suite.findall("*/error"))))
    ElementTree.indent(suites)
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _clean(text: str) -> str:
    return _NOT_XML.sub("?", text)
