from skelter.measure.client import Target
from skelter.measure.run import Salts
from skelter.measure.workload import Conversation


def test_conversations_share_a_salt_but_not_with_a_copy_another_target_or_another_run():
    one, other = (Conversation(id=text, turns=(text,)) for text in ("Hello", "Goodbye"))
    target, variant, salts = Target("a", "http://127.0.0.1"), Target("b", "http://127.0.0.1"), Salts()
    first = salts.next(target, one)
    assert salts.next(target, other) == first
    assert first not in {salts.next(target, one), salts.next(variant, one), Salts().next(target, one)}
