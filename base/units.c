#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>

struct unit {
	const char *name;
	long double scale;
};

static const struct unit counts[] = {
	{ .name = "", .scale = 1 },
	{ .name = "k", .scale = 1e3 },
	{ .name = "M", .scale = 1e6 },
	{ .name = "G", .scale = 1e9 },
	{ .name = "Hz", .scale = 1 },
	{ .name = "kHz", .scale = 1e3 },
	{},
};
static const struct unit percents[] = { { .name = "", .scale = 1 },
					{ .name = "%", .scale = 1 },
					{} };
static const struct unit durations[] = {
	{ .name = "", .scale = 1e9 },	      { .name = "ns", .scale = 1 },
	{ .name = "us", .scale = 1e3 },	      { .name = "ms", .scale = 1e6 },
	{ .name = "s", .scale = 1e9 },	      { .name = "m", .scale = 60e9 },
	{ .name = "min", .scale = 60e9 },     { .name = "h", .scale = 3600e9 },
	{ .name = "d", .scale = 86400e9 },    { .name = "\xc2\xb5s", .scale = 1e3 },
	{ .name = "usec", .scale = 1e3 },     { .name = "msec", .scale = 1e6 },
	{ .name = "sec", .scale = 1e9 },      { .name = "second", .scale = 1e9 },
	{ .name = "seconds", .scale = 1e9 },  { .name = "minute", .scale = 60e9 },
	{ .name = "minutes", .scale = 60e9 }, { .name = "hour", .scale = 3600e9 },
	{ .name = "hours", .scale = 3600e9 }, {},
};
static const struct unit sizes[] = {
	{ .name = "", .scale = 1 },
	{ .name = "B", .scale = 1 },
	{ .name = "K", .scale = 0x1p10 },
	{ .name = "KiB", .scale = 0x1p10 },
	{ .name = "kB", .scale = 1e3 },
	{ .name = "M", .scale = 0x1p20 },
	{ .name = "MiB", .scale = 0x1p20 },
	{ .name = "MB", .scale = 1e6 },
	{ .name = "G", .scale = 0x1p30 },
	{ .name = "GiB", .scale = 0x1p30 },
	{ .name = "GB", .scale = 1e9 },
	{ .name = "T", .scale = 0x1p40 },
	{ .name = "TiB", .scale = 0x1p40 },
	{ .name = "TB", .scale = 1e12 },
	{ .name = "Ki", .scale = 0x1p10 },
	{ .name = "Mi", .scale = 0x1p20 },
	{ .name = "Gi", .scale = 0x1p30 },
	{ .name = "Ti", .scale = 0x1p40 },
	{},
};

struct words say_count(uint64_t count)
{
	struct words words = { .text = "" };
	char digits[24], *to = words.text;
	int len = snprintf(digits, sizeof(digits), "%" PRIu64, count);

	for (int i = 0; i < len; i++) {
		if (i && (len - i) % 3 == 0)
			*to++ = ',';
		*to++ = digits[i];
	}
	return words;
}

struct words say_counted(uint64_t count, const char *noun)
{
	struct words words = say_count(count);
	size_t len = strlen(words.text);

	snprintf(words.text + len, sizeof(words.text) - len, " %s%s", noun, plural(count));
	return words;
}

struct words say_size(uint64_t bytes)
{
	static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB" };
	struct words words;
	double size = (double)bytes;
	size_t unit = 0;

	for (; size >= 1023.95 && unit + 1 < ARRAY_SIZE(names); unit++)
		size /= 1024;
	snprintf(words.text, sizeof(words.text), "%.*f %s", unit > 0, size, names[unit]);
	return words;
}

struct words say_duration(double ns)
{
	static const char *const names[] = { "ns", "us", "ms", "s" };
	struct words words;
	double size = ns < 0 ? -ns : ns;
	size_t unit = 0;
	int decimals;

	for (; size >= 999.5 && unit + 1 < ARRAY_SIZE(names); unit++)
		size /= 1000;
	decimals = unit == 0 ? 0 : (size < 99.95) + (size < 9.995);
	snprintf(words.text, sizeof(words.text), "%s%.*f %s", ns < 0 ? "-" : "", decimals, size,
		 names[size > 0 ? unit : 3]);
	return words;
}

struct words say_date(int64_t realtime_ns)
{
	int64_t second = NS_PER_SECOND, fraction = (realtime_ns % second + second) % second;
	time_t seconds = realtime_ns / second - (realtime_ns % second < 0);
	struct words words = { .text = "" };
	struct tm date;
	size_t len = 0;

	if (gmtime_r(&seconds, &date))
		len = strftime(words.text, sizeof(words.text), "%F %T", &date);
	snprintf(words.text + len, sizeof(words.text) - len, ".%09" PRId64 " UTC", fraction);
	return words;
}

/* A decimal number that is not negative, and one of the units. */
static bool parse_scaled(const char *text, const struct unit *units, long double *value)
{
	const char *suffix = text + strspn(text, "0123456789.");
	char *end;

	*value = strtold(text, &end);
	if (end == text || end != suffix)
		return false;
	suffix += strspn(suffix, " ");
	for (; units->name; units++) {
		if (strcasecmp(suffix, units->name) == 0) {
			*value *= units->scale;
			return *value < 0x1p63;
		}
	}
	return false;
}

static bool parse_rounded(const char *text, const struct unit *units, uint64_t *out)
{
	long double value;

	if (!parse_scaled(text, units, &value))
		return false;
	*out = (uint64_t)(value + 0.5L);
	return true;
}

bool parse_count(const char *text, uint64_t *count)
{
	/* "1.5k" is a count, and "1.5" is not. */
	if (strchr(text, '.') && !text[strspn(text, "0123456789. ")])
		return false;
	return parse_rounded(text, counts, count);
}

bool parse_size(const char *text, uint64_t *bytes)
{
	return parse_rounded(text, sizes, bytes);
}

/* In a sum such as "1h30m", every part needs its unit. */
bool parse_duration(const char *text, uint64_t *ns)
{
	uint64_t sum = 0, part;

	for (const char *at = text; at == text || *at;) {
		size_t digits = strspn(at, "0123456789."),
		       unit = strcspn(at + digits, "0123456789.");
		char piece[64];

		if (snprintf(piece, sizeof(piece), "%.*s", (int)(digits + unit), at) >=
			    (int)sizeof(piece) ||
		    !parse_rounded(piece, durations, &part) || (sum += part) > INT64_MAX)
			return false;
		if (strspn(piece + digits, " ") == unit && (at != text || at[digits + unit]))
			return false;
		at += digits + unit;
	}
	*ns = sum;
	return true;
}

bool parse_percent(const char *text, double *percent)
{
	long double value;

	if (!parse_scaled(text, percents, &value))
		return false;
	*percent = (double)value;
	return true;
}
