#include <gtest/gtest.h>

#include <set>

#include "base/error.h"
#include "hub/digest.h"
#include "hub/names/catalogue.h"
#include "hub/names/choose.h"
#include "hub/names/model_name.h"
#include "hub/remote/api.h"

namespace onebit::hub {
namespace {

// The first file of the chosen model, or "none".
std::string chosen(const Paths& paths, std::string_view quant) {
  const std::vector<GgufModel> models = gguf_models(paths);
  const GgufModel* model = choose_gguf(models, quant);
  return model != nullptr ? model->files.front() : "none";
}

TEST(Choose, ATagMatchesWhole) {
  const Paths paths{"a-PQ2_0-mtp.gguf", "a-PQ2_0.gguf", "a-Q2_0_g64.gguf", "a-BF16.gguf",
                    "a.q4_k_m.gguf"};
  EXPECT_EQ(chosen(paths, "Q2_0"), "none");
  EXPECT_EQ(chosen(paths, "F16"), "none");
  EXPECT_EQ(chosen(paths, "pq2_0"), "a-PQ2_0.gguf");
  EXPECT_EQ(chosen(paths, "PQ2_0-mtp"), "a-PQ2_0-mtp.gguf");
  EXPECT_EQ(chosen(paths, "Q2_0_g64"), "a-Q2_0_g64.gguf");
  EXPECT_EQ(chosen(paths, "Q4_K"), "a.q4_k_m.gguf");
  EXPECT_EQ(chosen(paths, "a-BF16.gguf"), "a-BF16.gguf");
  EXPECT_EQ(chosen(paths, "BF16.gguf"), "none");
  EXPECT_EQ(chosen(paths, "/"), "none");
}

TEST(Choose, LowBitsArePreferredOnlyWhereTheModelIsMadeForThem) {
  EXPECT_EQ(chosen({"a-UD-TQ1_0.gguf", "a-Q8_0.gguf", "a-Q4_K_M.gguf"}, ""), "a-Q4_K_M.gguf");
  EXPECT_EQ(chosen({"a-F16.gguf", "a-Q8_0.gguf", "a-Q1_0.gguf"}, ""), "a-Q1_0.gguf");
  EXPECT_EQ(chosen({"a.gguf", "imatrix.gguf"}, ""), "a.gguf");
  EXPECT_EQ(chosen({"a.gguf", "b.gguf"}, ""), "none");
}

TEST(Choose, NeverAProjector) {
  const Paths paths{"mmproj-Q8_0.gguf", "a-mmproj-F16.gguf"};
  for (const char* quant : {"", "Q8_0", "a-mmproj-F16.gguf"})
    EXPECT_EQ(chosen(paths, quant), "none");
}

TEST(Choose, NeverADrafterUnlessItIsNamed) {
  for (const char* drafter :
       {"MTP/mtp-x-Q4_0.gguf", "MTP/x-Q4_0-MTP.gguf", "mtp-x-Q4_0.gguf", "x-MTP-Q4_0.gguf",
        "x-dspark-Q4_0.gguf", "x-Q4_0-DFlash.gguf", "eagle3-x-Q4_0.gguf", "x-LoRA-Q4_0.gguf"}) {
    const Paths paths{drafter, "x-Q8_0.gguf"};
    EXPECT_EQ(chosen(paths, ""), "x-Q8_0.gguf") << drafter;
    EXPECT_EQ(chosen(paths, "Q4_0"), "none") << drafter;
    EXPECT_EQ(chosen(paths, drafter), drafter);
    EXPECT_EQ(chosen({drafter, "x.gguf"}, ""), "x.gguf") << drafter;
  }
  EXPECT_EQ(chosen({"x-dspark-bf16.gguf", "BF16/x-BF16-00001-of-00001.gguf"}, "BF16"),
            "BF16/x-BF16-00001-of-00001.gguf");
  EXPECT_EQ(chosen({"MTP/mtp-x-Q4_0.gguf"}, ""), "none");
  EXPECT_EQ(chosen({"x-MTP-Q8_0.gguf", "x-MTP-Q4_K_M.gguf"}, ""), "x-MTP-Q4_K_M.gguf");
}

TEST(Choose, NeverAnImportanceMatrix) {
  for (const char* matrix :
       {"imatrix_x.gguf", "x-BF16.imatrix.gguf", "x-bf16-imatrix.gguf", "imatrix-x-Q4_K_M.gguf"})
    EXPECT_EQ(chosen({matrix, "x-F32.gguf"}, ""), "x-F32.gguf") << matrix;
  EXPECT_EQ(chosen({"x-IQ2_M-imatrix.gguf", "x-F32.gguf"}, "IQ2_M"), "x-IQ2_M-imatrix.gguf");
}

TEST(Choose, AQuantisedFileBeatsFloats) {
  for (const char* name : {"x-UD-Q4_K_XL.gguf", "x-IQ4_XS.gguf", "x-MXFP4_MOE.gguf",
                           "x-UD-Q6_K_XL.gguf", "x-Q3_K_M.gguf"})
    EXPECT_EQ(chosen({"x-BF16.gguf", name, "x-UD-IQ1_S.gguf"}, ""), name);
}

TEST(Choose, SplitSets) {
  const Paths paths{"a-Q8_0-00002-of-00002.gguf", "a-Q8_0-00001-of-00002.gguf",
                    "a-Q4_0-00001-of-00002.gguf"};
  EXPECT_EQ(chosen(paths, ""), "a-Q8_0-00001-of-00002.gguf");
  EXPECT_EQ(chosen(paths, "a-Q8_0-00002-of-00002.gguf"), "a-Q8_0-00001-of-00002.gguf");
  EXPECT_FALSE(gguf_models(paths).front().whole);
  EXPECT_EQ(chosen({"a-Q8_0-00001-of-00001.gguf", "best-of-3.gguf"}, "best-of-3"),
            "best-of-3.gguf");
  EXPECT_EQ(chosen({paths[0], paths[1], "a-Q8_0.gguf"}, "Q8_0"), "a-Q8_0.gguf");
}

TEST(Choose, EveryModelHasANameThatChoosesIt) {
  const std::vector<GgufModel> models =
      gguf_models({"a-Q8_0.gguf", "a-mtp-Q8_0.gguf", "b/a-Q8_0.gguf", "a.gguf"});
  for (const GgufModel& model : models)
    EXPECT_EQ(choose_gguf(models, quant_of(models, model)), &model);
}

TEST(Choose, SafetensorsNeedEveryPart) {
  const Paths whole{"config.json", "tokenizer.json", "model.safetensors.index.json",
                    "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"};
  EXPECT_EQ(safetensors_model(whole).missing, "");
  EXPECT_EQ(safetensors_model(whole).files, whole);
  for (size_t i = 0; i < whole.size(); ++i) {
    Paths rest = whole;
    std::erase(rest, whole[i]);
    EXPECT_NE(safetensors_model(rest).missing, "") << whole[i];
  }
}

TEST(Names, RemotePaths) {
  for (const char* path : {"a.gguf", "a/b c/模型.gguf", "..a", ".gitattributes"})
    EXPECT_TRUE(is_safe_path(path)) << path;
  for (const char* path :
       {"", "/a", "a/", "..", "../a", "a/../../b", "a//b", "./a", "a\\b", "a\x1b[2J"}) {
    EXPECT_FALSE(is_safe_path(path)) << path;
  }
  EXPECT_FALSE(is_safe_path(std::string_view("a\0b", 3)));
  EXPECT_EQ(escape_path("a b/c#?%é.gguf"), "a%20b/c%23%3F%25%C3%A9.gguf");
}

TEST(Names, Repositories) {
  for (const char* name : {"a", "a/b/c", "a/", "../a", "a/..", "a--b/c", "a/b?c", "a/b c"}) {
    EXPECT_FALSE(is_repo_name(name)) << name;
  }
  for (const char* text : {"some-one/Fern_1.5:Q8_0", "hf.co/some-one/Fern_1.5:Q8_0",
                           "https://huggingface.co/some-one/Fern_1.5:Q8_0"}) {
    const ModelName name = parse_model_name(text);
    EXPECT_EQ(name.kind, ModelName::Kind::kRepo);
    EXPECT_EQ(name.location, "some-one/Fern_1.5");
    EXPECT_EQ(name.quant, "Q8_0");
  }
  EXPECT_THROW(parse_model_name("https://example.org/fern"), Error);
  EXPECT_THROW(parse_model_name(""), Error);
}

TEST(Catalogue, EveryEntryResolvesToItself) {
  std::set<std::string> names;
  ASSERT_FALSE(catalogue().empty());
  for (const CatalogueEntry& entry : catalogue()) {
    EXPECT_TRUE(names.insert(entry.name).second) << entry.name;
    EXPECT_TRUE(is_repo_name(entry.repo)) << entry.name;
    const ModelName name = parse_model_name(entry.name);
    EXPECT_EQ(name.location, entry.repo);
    if (entry.file.ends_with(".gguf")) {
      EXPECT_EQ(chosen({"other-Q4_K_M.gguf", entry.file}, name.quant), entry.file);
    }
  }
}

TEST(Digest, KnownValues) {
  Digest sha256 = Digest::sha256();
  sha256.add("a");
  sha256.add("bc");
  EXPECT_EQ(sha256.finish(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(Digest::git_blob(0).finish(), "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391");
}

}  // namespace
}  // namespace onebit::hub
