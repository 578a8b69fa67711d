/* Sizes, times, counts and percentages, as people write them. */
#pragma once

#include "base/util.h"

/* Returned by value, so that several can stand in one printf. */
struct words {
	char text[48];
};

struct words say_count(uint64_t count);	    /* 12,345 */
struct words say_size(uint64_t bytes);	    /* 1.2 MiB */
struct words say_duration(double ns);	    /* 3.41 s */
struct words say_date(int64_t realtime_ns); /* 2026-01-31 12:00:00.123456789 UTC */
/* "1 stack", "1,200 stacks". The noun is a short one of our own. */
struct words say_counted(uint64_t count, const char *noun);

/* "4000", "4k", "1M": powers of ten. */
bool parse_count(const char *text, uint64_t *count);
/* "512", "10M", "10MiB", "1.5G": powers of two; "10MB": powers of ten. */
bool parse_size(const char *text, uint64_t *bytes);
/* "1.5s", "500ms", "2m"; seconds if there is no unit. */
bool parse_duration(const char *text, uint64_t *ns);
/* "5" or "5%". */
bool parse_percent(const char *text, double *percent);
