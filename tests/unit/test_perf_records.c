/* What the kernel's records can hold, but no test machine can be made to give. */
#include "recorder/sources/perf/parse.h"
#include "tests/unit/harness.h"

#define KERNEL_TEXT UINT64_C(0xffffffff81234567)

static uint64_t address_in_mode(unsigned mode)
{
	const struct perf_event_attr attr = { .sample_type = COMMON_SAMPLE_TYPE };
	const uint64_t body[] = { 1, KERNEL_TEXT, 2, 3 };
	struct capture capture;
	struct cursor raw;

	ck_assert(parse_sample(cursor_over(body, sizeof(body)), mode, &attr, &capture, &raw));
	ck_assert(capture.in_kernel);
	return capture.ip;
}

TEST(an_address_in_a_guest_is_not_the_hosts)
{
	ck_assert_uint_eq(address_in_mode(PERF_RECORD_MISC_KERNEL), KERNEL_TEXT);
	ck_assert_uint_eq(address_in_mode(PERF_RECORD_MISC_GUEST_KERNEL), 0);
	ck_assert_uint_eq(address_in_mode(PERF_RECORD_MISC_GUEST_USER), 0);
	ck_assert_uint_eq(address_in_mode(PERF_RECORD_MISC_HYPERVISOR), 0);
}
