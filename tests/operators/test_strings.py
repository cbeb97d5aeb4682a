import ml_dtypes
import numpy as np
import pytest

from tests.harness import Refused, assert_same, onnx_reference


def strings(values):
    return np.array(values, object)


WORDS = strings([["pear", "", "Äpfel"], ["fig", "pear", "日本"]])


@pytest.mark.parametrize(
    ("op", "inputs", "node"),
    [
        ("Transpose", [WORDS], {}),
        ("Identity", [strings("alone")], {}),
        ("Concat", [WORDS, strings([["new"], ["fig"]])], {"axis": 1}),
        ("Gather", [WORDS, np.int64([2, 0])], {"axis": 1}),
        ("Shape", [WORDS], {}),
        ("Equal", [WORDS, strings(["pear", "pear", "none"])], {}),
        ("Where", [np.array([True, False, True]), WORDS, strings("else")], {}),
        ("Reshape", [strings([]), np.int64([0, 2])], {"allowzero": 1}),
        ("Compress", [WORDS, np.array([False, True])], {"axis": 0}),
        ("Unique", [WORDS], {"outputs": 4}),
        ("ScatterND", [WORDS, np.int64([[1, 1]]), strings(["plum"])], {}),
        ("OneHot", [np.int64([1, 0]), np.array(2), strings(["off", "on"])], {}),
    ],
)
def test_operators_that_move_or_compare_take_strings(server, op, inputs, node):
    server.op_agrees(op, *inputs, oracle=onnx_reference, **node)


def test_padding_is_the_empty_string(server):
    assert server.op("Pad", strings(["a"]), np.int64([1, 0])).tolist() == ["", "a"]
    assert server.op("CenterCropPad", strings(["a"]), np.int64([3])).tolist() == ["", "a", ""]


def test_string_constants_in_graphs_and_subgraphs(server):
    model = """g (string[3] x, bool c) => (string[3] y, string[3, 3] rows) {
        wanted = Constant <value = string {"b"}> ()
        hit = Equal(x, wanted)
        y = If(c) <
            then_branch = a () => (string[3] r) { k = Constant <value = string {"!"}> ()  r = Where(hit, k, x) },
            else_branch = b () => (string[3] r) { r = StringConcat(x, wanted) }
        >
        rows = Scan(y) <num_scan_inputs = 1, body = s (string w) => (string[3] r) { r = StringConcat(w, x) }>
    }"""
    for words, condition in ((["a", "b", "c"], True), (["z", "y", "b"], True), (["b", "", "a"], False)):
        server.agrees(model, {"x": strings(words), "c": np.array(condition)})
        assert server.last["run"]["hostOps"] == ["StringConcat"]


@pytest.mark.parametrize("attributes", [{}, {"maxsplit": 1}, {"delimiter": " "}, {"delimiter": "b", "maxsplit": 1}])
def test_string_split(server, attributes):
    server.op_agrees("StringSplit", strings([[" a  b c ", "abba"], ["one", "x y"]]), outputs=2, **attributes)


def test_string_normalizer_drops_whole_elements_only(server):
    got = server.op(
        "StringNormalizer", strings([["The", "the end", "É"]]), stopwords=["THE"], case_change_action="LOWER"
    )
    assert got.tolist() == [["the end", "é"]]


def test_a_pattern_cannot_backtrack_without_end(server):
    assert server.op("RegexFullMatch", strings(["a" * 5000, "aab"]), pattern="(a+)+b").tolist() == [False, True]


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_tf_idf_vectorizer(server, random, mode):
    pool = {"pool_int64s": [0, 1, 0, 1, 2, 2, 1, 0, 2], "ngram_counts": [0, 2, 6], "ngram_indexes": [0, 1, 2, 3, 4]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    x = random.integers(0, 4, (3, 41))
    server.op_agrees("TfIdfVectorizer", x, mode=mode, weights=[0.5, 1, 2, 3, 4.0], **pool, **lengths)


@pytest.mark.parametrize(
    ("numbers", "texts"),
    [
        (np.float32([314.15927, 1, -1e-7, np.nan, -np.inf]), ["314.15927", "1", "-0.0000001", "NaN", "-INF"]),
        (np.array([1.5, -448], ml_dtypes.float8_e4m3fn), ["1.5", "-448"]),
        (np.array([0.25], ml_dtypes.bfloat16), ["0.25"]),
        (np.uint64([2**64 - 1]), ["18446744073709551615"]),
        (np.array([True, False]), ["1", "0"]),
    ],
)
def test_casts_to_strings_and_back(server, numbers, texts):
    assert_same(server.op("Cast", numbers, to="string"), strings(texts))
    assert server.last["run"]["hostOps"] == ["Cast"]
    assert_same(server.op("CastLike", strings(texts), numbers), numbers, 0, 0)


def test_an_integer_may_be_spelt_as_a_float(server):
    assert server.op("Cast", strings(["100.5", "-1E3", "+7"]), to="int32").tolist() == [100, -1000, 7]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Cast", [strings(["1_0"])], {"to": "float32"}, "is not a number"),
        ("Cast", [strings(["1e999999999"])], {"to": "int64"}, "out of range"),
        ("RegexFullMatch", [WORDS], {"pattern": r"(a)\1"}, "not valid RE2"),
        ("StringNormalizer", [WORDS], {}, "must have"),
        ("StringConcat", [WORDS, strings(["a", "b"])], {}, "do not broadcast"),
        ("Resize", [WORDS, None, np.float32([1, 2])], {"mode": "linear"}, "not defined for strings"),
        ("Add", [WORDS, WORDS], {}, "is string"),
        ("ScatterND", [WORDS, np.int64([[0, 0]]), strings(["a"])], {"reduction": "add"}, "not defined for string"),
    ],
)
def test_refusals(server, op, inputs, attributes, message):
    with pytest.raises(Refused, match=f"422 .*{message}"):
        server.op(op, *inputs, **attributes)
