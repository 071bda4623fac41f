#include "support/formats/document.h"

#include <nlohmann/json.hpp>

#include "support/formats/file.h"
#include "support/testing.h"
#include "support/text.h"

namespace shardsim::formats {
namespace {

using testing::HasSubstr;

Value yaml(const std::string& text) {
  return parse_yaml(text, "f.yaml");
}

Value json(const std::string& text) {
  return parse_json(text, {"f.json", 1});
}

template <typename Action>
std::string error_of(const Action& action) {
  return message_of<InputError>(action);
}

TEST(Document, YamlAndJsonGiveTheSameTree) {
  const auto expected = nlohmann::ordered_json::parse(R"({"a": [1, 2.5, "3"], "b": {"c": true}})");
  EXPECT_EQ(to_json(yaml("a: [1, 2.5, '3']\nb:\n  c: True")), expected);
  EXPECT_EQ(to_json(json("{\"a\": [1, 2.5, \"3\"], // why\n\t\"b\": {\"c\": true}}")), expected);
}

TEST(Document, ErrorsNameTheLineAndTheKey) {
  EXPECT_EQ(error_of([] { yaml("a: 1\n\nb: 2.5").at("b").integer(0); }),
            "f.yaml:3: 'b' must be an integer of at least 0, found 2.5");
  EXPECT_EQ(error_of([] { json("{\n\"a\": [\n7\n]}").at("a").items()[0].integer(0, 5); }),
            "f.json:3: 'a' must be an integer from 0 to 5, found 7");
  EXPECT_EQ(error_of([] { yaml("a: 1\nsede: 2").allow_only({"a", "seed"}); }),
            "f.yaml:2: unknown key 'sede'; did you mean 'seed'?");
  EXPECT_THAT(error_of([] { json("{\n\"a\": 1\n\"b\": 2}"); }),
              HasSubstr("f.json:3: invalid JSON at \"b\":"));
  EXPECT_THAT(error_of([] { yaml("a: 1\nb: [2}"); }), HasSubstr("f.yaml:2: invalid YAML"));
}

TEST(Document, ErrorsNameWhatCannotBeSeen) {
  EXPECT_THAT(error_of([] { yaml("a:\n\tb: 1\n\tc: 2"); }),
              HasSubstr("line 2 is indented with a tab"));
  EXPECT_THAT(error_of([] { yaml("a:\u00a01\nb: 2"); }), HasSubstr("line 1 has a no-break space"));
  const TemporaryFolder folder;
  EXPECT_THAT(error_of([&] { read_document(folder.write("f.yaml", "a: é\nb: caf\xe9")); }),
              HasSubstr("f.yaml:2: is not valid UTF-8"));
}

TEST(Document, AQuoteThatIsLeftOpenSwallowsNothing) {
  for (const char* text :
       {"about: \"x\nfaults: []\n", "about: \"x\nfaults: []\n# a 3\"\n", "about: 'x\nb: its'\n",
        "a:\n  - b: \"x\n    c: y\"\n", "a: [\"x\nb: \"]"}) {
    EXPECT_THAT(error_of([&] { yaml(text); }), HasSubstr("invalid YAML")) << text;
  }
  EXPECT_EQ(yaml("a: \"x\n\n y\"").at("a").text(), "x\ny");
  EXPECT_EQ(yaml("a: {\n  b: [\n1,\n]\n}\n---\n").at("a").at("b").items().size(), 1);
}

TEST(Document, MergeKeysAreMerged) {
  const Value document =
      yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  <<: [*a, *b]\n  x: 3\nd: {'<<': *a}");
  EXPECT_EQ(to_json(document.at("c")).dump(), R"({"x":3,"y":1,"z":2})");
  EXPECT_EQ(document.at("d").entries()[0].key(), "<<");
  EXPECT_THAT(error_of([] { yaml("<<: 3"); }), HasSubstr("must be a map"));
}

TEST(Document, JsonMayBeAsPythonWritesIt) {
  const Value list = json(without_python_spelling(
      "[NaN, -Infinity, True, None, # \"False\n \"True \\\" # None\", /* \" */ False,]"));
  EXPECT_EQ(to_json(list).dump(), R"(["NaN","-Infinity",true,null,"True \" # None",false])");
  EXPECT_THROW(list.items()[0].number(0), InputError);
}

TEST(Document, WhatIsWrittenReadsBack) {
  auto written = nlohmann::ordered_json::parse(
      R"({"a": [{"b": "no", "<<": "007", "c": [[], {}, null]}, "x: y\n\"é", 1e-08]})");
  written["long"] = {written["a"], {{"in", written["a"]}, {"again", {written["a"], written["a"]}}}};
  EXPECT_EQ(to_json(yaml(format_yaml(written))), written);
}

TEST(Document, ATypoInCaseIsATypo) {
  EXPECT_THAT(error_of([] { yaml("DEVICE: cpu").refuse_typos_of({"device"}); }),
              HasSubstr("did you mean 'device'"));
}

TEST(Document, IntegersMayBeWrittenAsWholeFloats) {
  EXPECT_EQ(yaml("5e8").integer(0), 500'000'000);
  EXPECT_EQ(yaml("9223372036854775807").integer(0), Value::max_integer);
  EXPECT_THROW(yaml("1e19").integer(0), InputError);
  EXPECT_THROW(yaml("nan").number(0), InputError);
}

TEST(Document, NothingIsDroppedInSilence) {
  EXPECT_EQ(error_of([] { yaml("a: 1\na: 2"); }), "f.yaml:2: the key 'a' appears twice");
  EXPECT_EQ(error_of([] { json(R"({"a": 1, "a": 2})"); }), "f.json:1: the key 'a' appears twice");
  EXPECT_THAT(error_of([] { yaml("a: 1\n---\nb: 2"); }), HasSubstr("one YAML document"));
  EXPECT_THAT(error_of([] { yaml("a: 1\n---\n---\nb: 2"); }), HasSubstr("one YAML document"));
}

TEST(Document, AliasesWorkButCannotExplode) {
  EXPECT_EQ(yaml("a: &x {n: 3}\nb: *x").at("b").at("n").integer(0), 3);
  EXPECT_THAT(error_of([] { yaml("a: &x [*x]"); }), HasSubstr("holds it"));
  std::string bomb = "k0: &k0 [1, 1]\n";
  for (int i = 1; i < 40; ++i) {
    bomb += concat("k", i, ": &k", i, " [*k", i - 1, ", *k", i - 1, "]\n");
  }
  EXPECT_THAT(error_of([&] { yaml(bomb); }), HasSubstr("expands to more than"));
  EXPECT_THAT(error_of([] { json(std::string(100'000, '[')); }), HasSubstr("nested deeper"));
}

TEST(File, ByteOrderMarksAndLineEndsChangeNothing) {
  const TemporaryFolder folder;
  EXPECT_EQ(read_text(folder.write("ends", "a\r\nb\rc\n\r"), 100), "a\nb\nc\n\n");
  EXPECT_EQ(read_text(folder.write("utf8",
                                   "\xef\xbb\xbf"
                                   "ab"),
                      100),
            "ab");
  EXPECT_EQ(read_text(folder.write("utf16", {'\xff', '\xfe', 'a', 0, '\xe9', 0}), 100), "aé");
  EXPECT_EQ(read_text(folder.write("empty", ""), 100), "");
  EXPECT_EQ(read_text(folder.write("short", "é"), 100), "é");
  EXPECT_THAT(error_of([&] { read_text(folder.path() / "utf8", 2); }), HasSubstr("limit of 2 B"));
}

TEST(File, AnUnfinishedWriteLeavesTheOldFile) {
  const TemporaryFolder folder;
  const auto path = folder.write("kept", "old");
  AtomicFile(path).write(std::as_bytes(std::span("new")));
  EXPECT_EQ(read_text(path, 100), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace shardsim::formats
