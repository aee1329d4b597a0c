#include "tools/common/numbers.h"

#include <gtest/gtest.h>

namespace tandem::tools {
namespace {

TEST(ParseInteger, TakesBothLimitsAndNothingElse) {
  EXPECT_EQ(ParseInteger("1", 1, 10).value(), 1);
  EXPECT_EQ(ParseInteger("010", 1, 10).value(), 10);
  for (const char* text : {"0", "11", "2.5", "2x", "0x2", "", "18446744073709551618"}) {
    EXPECT_FALSE(ParseInteger(text, 1, 10).ok()) << text;
  }
}

TEST(ParseNumber, RefusesWhatIsNotFinite) {
  EXPECT_EQ(ParseNumber(".5", 0, 2).value(), 0.5);
  for (const char* text : {"nan", "inf", "0,5", "-0.1"}) EXPECT_FALSE(ParseNumber(text, 0, 2).ok());
}

}  // namespace
}  // namespace tandem::tools
