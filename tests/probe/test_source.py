from torchpace.probe.source import SourceFile

TEXT = '''\
for epoch in range(3):  # the password is hunter2
    login("hunter2", b'x', f"{user['hunter2']}")
    for row in rows:
        query("""hunter2
        hunter2""", row)
    done = "\\d"
def later():
    return [x for x in y]
'''


def test_literals_and_comments_are_masked_and_loops_are_found():
    source = SourceFile(TEXT.splitlines(keepends=True))
    assert [source.line(number) for number in range(1, 7)] == [
        "for epoch in range(3):",
        'login("...", "...", "...")',
        "for row in rows:",
        'query("..."',
        ", row)",
        'done = "..."',
    ]
    assert [source.loop_lines.get(number) for number in (2, 4, 6, 7, 8)] == [1, 3, 1, None, 8]


def test_a_file_that_does_not_parse_is_not_quoted():
    assert SourceFile(['key = "hunter2\n']).line(1) == ""
