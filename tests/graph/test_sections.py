import pytest
from hypothesis import given
from hypothesis import strategies as st

from skelter.graph.sections import Said, allowance, endings, sentences


@given(st.text('aB1 .!"\n。'))
def test_sentences_add_up_to_the_text(text):
    assert "".join(sentences(text)) == text


def test_initials_titles_and_numbers_end_no_sentence():
    first = 'Dr. J. Watson paid 3.5 pounds, e.g. for "tea."'
    assert sentences(f"{first} Then he left.") == [first, " Then he left."]


@pytest.mark.parametrize(("cut_off", "last"), [(True, " It is. It was!"), (False, " It is. It was! And th")])
def test_only_a_text_that_was_cut_off_loses_its_unfinished_sentence(cut_off, last):
    assert endings(" It is. It was! And th", cut_off)[-1] == last


def test_a_section_that_repeats_another_is_no_news_unless_the_user_named_it():
    said, text = Said("Do camels and foxes cope with deserts?"), "They sleep through daytime heat and hunt after sunset"
    assert said.news("Behaviour", text)
    assert not said.news("Nocturnal Life", f"{text} too")
    assert said.news("Foxes", f"{text} also")
    assert said.news("Water", "Their kidneys waste very little moisture, even during droughts")
    assert not said.news("Nothing", " ")


def test_a_long_section_gets_what_the_later_ones_leave_of_their_shares():
    assert [allowance(300, later) for later in ([], [40, 50], [40, 500], [500, 500])] == [300, 210, 160, 100]
