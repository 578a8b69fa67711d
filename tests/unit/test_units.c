/* Sizes, times and counts, said and parsed. */
#include "base/units.h"
#include "tests/unit/harness.h"

TEST(counts_and_sizes_are_said)
{
	ck_assert_str_eq(say_count(999).text, "999");
	ck_assert_str_eq(say_count(1000).text, "1,000");
	ck_assert_str_eq(say_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
	ck_assert_str_eq(say_size(1023).text, "1023 B");
	ck_assert_str_eq(say_size(1536).text, "1.5 KiB");
	ck_assert_str_eq(say_size(MIB - 1).text, "1.0 MiB");
	ck_assert_str_eq(say_size(UINT64_MAX).text, "16777216.0 TiB");
}

TEST(durations_have_three_digits)
{
	ck_assert_str_eq(say_duration(0).text, "0 s");
	ck_assert_str_eq(say_duration(999).text, "999 ns");
	ck_assert_str_eq(say_duration(9999).text, "10.0 us");
	ck_assert_str_eq(say_duration(999999).text, "1.00 ms");
	ck_assert_str_eq(say_duration(-3.414e9).text, "-3.41 s");
	ck_assert_str_eq(say_duration(7200e9).text, "7200 s");
}

TEST(dates_are_said_on_both_sides_of_1970)
{
	ck_assert_str_eq(say_date(1700000000000000001).text, "2023-11-14 22:13:20.000000001 UTC");
	ck_assert_str_eq(say_date(-1).text, "1969-12-31 23:59:59.999999999 UTC");
}

static const struct {
	bool (*parse)(const char *text, uint64_t *value);
	const char *text;
	uint64_t value;
} good[] = {
	{ .parse = parse_count, .text = "0", .value = 0 },
	{ .parse = parse_count, .text = "1.5k", .value = 1500 },
	{ .parse = parse_count, .text = "1M", .value = 1000000 },
	{ .parse = parse_size, .text = "512", .value = 512 },
	{ .parse = parse_size, .text = "10M", .value = 10 * MIB },
	{ .parse = parse_size, .text = "10 MiB", .value = 10 * MIB },
	{ .parse = parse_size, .text = "10MB", .value = 10000000 },
	{ .parse = parse_size, .text = "1.5g", .value = 1536 * MIB },
	{ .parse = parse_duration, .text = ".1", .value = 100 * NS_PER_MS },
	{ .parse = parse_duration, .text = "500ms", .value = 500 * NS_PER_MS },
	{ .parse = parse_count, .text = "4kHz", .value = 4000 },
	{ .parse = parse_size, .text = "10Mi", .value = 10 * MIB },
	{ .parse = parse_duration, .text = "1h30m", .value = 5400 * NS_PER_SECOND },
	{ .parse = parse_duration, .text = "10 seconds", .value = 10 * NS_PER_SECOND },
	{ .parse = parse_duration, .text = "2m", .value = 120 * NS_PER_SECOND },
	{ .parse = parse_duration, .text = "1234567.123456789", .value = 1234567123456789 },
};

TEST_LOOP(numbers_with_units_are_parsed, ARRAY_SIZE(good))
{
	uint64_t value;

	ck_assert(good[_i].parse(good[_i].text, &value));
	ck_assert_uint_eq(value, good[_i].value);
}

static const char *const bad[] = {
	"",
	".",
	"k",
	"-1",
	"+1",
	" 1",
	"1e3",
	"0x10",
	"1..2",
	"1x",
	"nan",
	"inf",
	"99999999999999999999",
};

TEST_LOOP(what_is_no_number_is_refused, ARRAY_SIZE(bad))
{
	uint64_t value;
	double percent;

	ck_assert(!parse_count(bad[_i], &value));
	ck_assert(!parse_size(bad[_i], &value));
	ck_assert(!parse_duration(bad[_i], &value));
	ck_assert(!parse_percent(bad[_i], &percent));
}

TEST(a_percentage_may_be_a_fraction_and_a_count_may_not)
{
	uint64_t count;
	double percent;

	ck_assert(parse_percent("2.5%", &percent));
	ck_assert_double_eq(percent, 2.5);
	ck_assert(!parse_duration("1m30", &count));
	ck_assert(!parse_duration("1 30s", &count));
	ck_assert(!parse_count("1.5", &count));
	ck_assert(!parse_count("1.5 ", &count));
}
