"""Works out which parameters the CloudFormation template's rules and patterns accept."""

import re

from cases import CASES, IMAGE, MISTAKES, SECRET, STREAM, chosen, settings
from cfnlint.decode import cfn_yaml

template = cfn_yaml.load("templates/cloudformation/worker.yaml")
parameters = template["Parameters"]


def evaluate(node, values):
    if not isinstance(node, dict):
        return node
    [(function, arguments)] = node.items()
    if function == "Ref":
        return values[arguments]
    results = [evaluate(argument, values) for argument in arguments]
    if function == "Fn::Equals":
        return results[0] == results[1]
    if function == "Fn::Not":
        return not results[0]
    return {"Fn::And": all, "Fn::Or": any}[function](results)


def accepts(given):
    assert given.keys() <= parameters.keys(), given
    values = {name: str(about.get("Default")) for name, about in parameters.items()}
    values |= {"Image": IMAGE} | given
    fit = all(
        re.fullmatch(about.get("AllowedPattern", ".*"), values[name])
        for name, about in parameters.items()
    )
    return fit and all(
        evaluate(assertion["Assert"], values)
        for rule in template["Rules"].values()
        if evaluate(rule.get("RuleCondition", True), values)
        for assertion in rule["Assertions"]
    )


for name, options in CASES.items():
    assert accepts(chosen(options, settings(STREAM, "topic", []), "cloudformation")), (
        name
    )
for name, resource in template["Resources"].items():
    if resource["Type"] == "AWS::SQS::Queue":
        assert resource["DeletionPolicy"] == "RetainExceptOnCreate", name
        assert resource["UpdateReplacePolicy"] == "Retain", name
for given, _, _ in MISTAKES:
    assert not accepts(given), given
for n in range(1, 6):
    for half in [
        {f"Variable{n}Value": "a"},
        {f"Secret{n}Name": "A"},
        {f"Secret{n}Arn": SECRET},
    ]:
        assert not accepts(half), half
