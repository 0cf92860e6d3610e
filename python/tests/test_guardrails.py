import pytest
from forgeguard import (
    ErrorTracker,
    Guardrails,
    ResponseValidator,
    StepEnforcer,
    TextResponse,
    ToolCall,
    ToolSpec,
)

PROSE = TextResponse("It is a fine day.")
LOOK, REPORT = [ToolCall("tide", {"port": "Brest"})], [ToolCall("report", {"text": "Noon"})]


def guardrails(**options):
    return Guardrails(["tide", "report"], "report", ["tide"], **options)


def test_a_task_from_its_first_reply_to_its_end():
    guard = guardrails(retry_nudge=lambda text: f"Not {text}")
    early, prose, unknown = (
        guard.check(reply) for reply in (REPORT, PROSE, [ToolCall("sail", {})])
    )
    assert (early.action, early.nudge.role, early.nudge.tier) == ("step_blocked", "user", 1)
    assert (prose.action, prose.nudge.content) == ("retry", "Not It is a fine day.")
    assert (unknown.action, unknown.nudge.role, unknown.nudge.kind) == (
        "tool_error",
        "tool",
        "unknown_tool",
    )
    assert guard.check(TextResponse('tide[ARGS]{"port": "Brest"}')).tool_calls == LOOK
    assert not guard.record(["tide"])
    assert guard.check(REPORT).action == "execute" and guard.record(["report"])


@pytest.mark.parametrize(
    ("budget", "reply"),
    [
        ("max_retries", PROSE),
        ("max_premature_attempts", REPORT),
        ("max_tool_errors", [ToolCall("tide", "[")]),
    ],
)
@pytest.mark.parametrize("limit", [0, 3])
def test_each_budget_allows_its_own_number_of_retries(budget, reply, limit):
    others = {"max_retries": 1 if budget == "max_premature_attempts" else 9}
    guard = guardrails(**{**others, budget: limit})
    actions = [guard.check(reply).action for _ in range(limit + 2)]
    assert actions.index("fatal") == limit and actions[-1] == "fatal"


def test_a_spec_has_its_arguments_repaired_and_checked():
    schema = {"type": "object", "properties": {"days": {"type": "integer"}}, "required": ["days"]}
    guard = Guardrails([ToolSpec.from_json_schema("tide", "", schema)], "tide")
    assert guard.check([ToolCall("tide", {})]).nudge.kind == "tool_arg_validation"
    assert guard.check([ToolCall("tide", {"days": "2"}, "why")]).tool_calls == [
        ToolCall("tide", {"days": 2}, "why")
    ]


def test_a_call_that_was_recorded_can_be_made_again():
    guard = Guardrails(["poke", "report"], "report")
    for _ in range(5):
        assert guard.check(PROSE).action == "retry"
        assert guard.check([ToolCall("poke", {})]).action == "execute"
        guard.record(["poke"])


def test_the_validator_keeps_no_state_and_a_quote_stays_text():
    validator = ResponseValidator(["tide"])
    quoted = TextResponse('I will not send `{"name": "tide", "arguments": {}}` to anyone.')
    assert all(validator.validate(quoted).needs_retry for _ in range(6))
    assert validator.validate(LOOK * 3).tool_calls
    written = TextResponse('tide[ARGS]{"port": "Brest"}')
    assert validator.validate(written).tool_calls == LOOK
    assert ResponseValidator(["tide"], rescue_enabled=False).validate(written).needs_retry


def test_the_enforcer_gets_firmer_and_matches_arguments():
    needs = {"moor": [{"tool": "tide", "match_arg": "port"}]}
    steps = StepEnforcer(["tide"], frozenset(["report"]), needs)
    nudges = [steps.check(REPORT).nudge for _ in range(4)]
    assert [nudge.tier for nudge in nudges] == [1, 2, 3, 3] and steps.premature_exhausted
    assert len({nudge.content for nudge in nudges}) == 3
    steps.record("tide", {"port": "Brest"})
    assert not steps.check(REPORT).needs_nudge and steps.terminal_reached(REPORT)
    assert not steps.check_prerequisites([ToolCall("moor", {"port": "Brest"})]).needs_nudge
    assert (
        steps.check_prerequisites([ToolCall("moor", {"port": "Calais"})]).nudge.kind
        == "prerequisite"
    )


def test_the_tracker_counts_only_hard_errors():
    errors = ErrorTracker(max_tool_errors=0)
    errors.record_result(False, is_soft_error=True)
    assert not errors.tool_errors_exhausted
    errors.record_result(False)
    assert errors.tool_errors_exhausted


def test_a_wrong_argument_names_itself():
    with pytest.raises(ValueError, match="`terminal_tool` has 'end'"):
        Guardrails(["tide"], "end")
    with pytest.raises(TypeError, match="`response`"):
        guardrails().check("text")


def test_a_doubted_call_passes_if_it_is_made_again_and_never_for_another_reply():
    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    guard = Guardrails([ToolSpec.from_json_schema("mail", "", schema)], "mail")
    doubted = [ToolCall("mail", {"to": "ann", "cc": "bob"})]
    assert [guard.check(reply).action for reply in (doubted, PROSE)] == ["retry", "retry"]
    assert guard.check(doubted).tool_calls == doubted


def test_a_well_formed_call_that_comes_too_early_renews_the_retries():
    guard = guardrails()
    assert "fatal" not in [
        guard.check(reply).action for reply in (PROSE, PROSE, REPORT, PROSE, PROSE)
    ]
