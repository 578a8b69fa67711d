/* What the kernel's records can hold, but no test machine can be made to give. */
#include "recorder/sources/perf/ring.h"
#include "tests/unit/harness.h"

#define KERNEL_TEXT UINT64_C(0xffffffff81234567)
#define USER_TEXT 0x401000
#define IN_KERNEL ((uint64_t)PERF_CONTEXT_KERNEL)
#define IN_USER ((uint64_t)PERF_CONTEXT_USER)
/* The id, the address, the process and thread, and the time. */
#define HEAD 1, KERNEL_TEXT, 7 | UINT64_C(7) << 32, 3
#define WORDS(...)                                                                                 \
	cursor_over((const uint64_t[]){ __VA_ARGS__ }, sizeof((const uint64_t[]){ __VA_ARGS__ }))

/* Parses it as it lies in a ring, and as a machine of the other byte order writes it to a file. */
static struct capture parse(struct perf_event_attr attr, unsigned mode, struct cursor body)
{
	static uint64_t chain[MOST_RECORD_WORDS], swapped[64];
	struct perf_format format = { .attr = &attr, .arch_64 = &arch_x86_64 };
	struct perf_record record = { .type = PERF_RECORD_SAMPLE, .misc = mode, .body.in = body };
	struct perf_sample live, imported;
	struct perf_sample_id id;

	attr.sample_type |= COMMON_SAMPLE_TYPE;
	id = perf_parse_id(&record.body, true, attr.sample_type);
	ck_assert(perf_parse_sample(&record, &id, &format, &live));
	record.body = (struct fields){ .in = cursor_over(swapped, body.left), .is_swapped = true };
	for (size_t i = 0; body.left; i++)
		swapped[i] = bswap_64(cursor_native_u64(&body));
	format.chain = chain;
	id = perf_parse_id(&record.body, true, attr.sample_type);
	ck_assert(perf_parse_sample(&record, &id, &format, &imported));
	ck_assert_uint_eq(imported.capture.ip, live.capture.ip);
	ck_assert_uint_eq(imported.capture.tid, 7);
	ck_assert_uint_eq(imported.capture.time, 3);
	ck_assert(imported.capture.in_guest == live.capture.in_guest);
	ck_assert(imported.capture.kernel_chain_is_cut == live.capture.kernel_chain_is_cut);
	ck_assert(imported.capture.user_chain_is_cut == live.capture.user_chain_is_cut);
	ck_assert_uint_eq(imported.capture.user_chain.len, live.capture.user_chain.len);
	return imported.capture;
}

TEST(an_address_in_a_guest_is_kept_and_is_not_the_hosts)
{
	for (unsigned mode = PERF_RECORD_MISC_KERNEL; mode <= PERF_RECORD_MISC_GUEST_USER; mode++) {
		struct capture capture = parse((struct perf_event_attr){}, mode, WORDS(HEAD));

		ck_assert_uint_eq(capture.ip, KERNEL_TEXT);
		ck_assert(capture.in_kernel == (mode == PERF_RECORD_MISC_KERNEL));
		ck_assert(capture.in_guest == (mode >= PERF_RECORD_MISC_HYPERVISOR));
	}
}

static struct capture parse_chain(unsigned most, struct cursor body)
{
	struct perf_event_attr attr = { .sample_type = PERF_SAMPLE_CALLCHAIN,
					.sample_max_stack = most };

	return parse(attr, PERF_RECORD_MISC_KERNEL, body);
}

TEST(the_limit_is_on_both_chains_together_and_cuts_the_last)
{
	struct cursor both =
		WORDS(HEAD, 5, IN_KERNEL, KERNEL_TEXT, KERNEL_TEXT, IN_USER, USER_TEXT);
	struct cursor kernel = WORDS(HEAD, 4, IN_KERNEL, KERNEL_TEXT, KERNEL_TEXT, IN_USER);
	struct capture capture = parse_chain(3, both);

	ck_assert_uint_eq(capture.kernel_chain.len, 2);
	ck_assert_uint_eq(capture.user_chain.at[0], USER_TEXT);
	ck_assert(!capture.kernel_chain_is_cut && capture.user_chain_is_cut);
	capture = parse_chain(4, both);
	ck_assert(!capture.kernel_chain_is_cut && !capture.user_chain_is_cut);
	capture = parse_chain(2, kernel);
	ck_assert(capture.kernel_chain_is_cut && !capture.user_chain_is_cut);
}

static struct capture parse_registers(uint64_t mask, struct cursor body)
{
	struct perf_event_attr attr = { .sample_type =
						PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
					.sample_regs_user = mask };

	return parse(attr, PERF_RECORD_MISC_USER, body);
}

TEST(registers_are_found_among_any_that_were_asked_for)
{
	/* sp, ip, flags and r8, and then a dump of no bytes. */
	struct capture capture =
		parse_registers(0x10380, WORDS(HEAD, PERF_SAMPLE_REGS_ABI_64, 70, 80, 90, 160, 0));
	const uint64_t *value = capture.user.registers.value;

	ck_assert_ptr_eq(capture.user.arch, &arch_x86_64);
	ck_assert_uint_eq(capture.user.stack_address, 70);
	ck_assert_uint_eq(value[arch_x86_64.pc], 80);
	ck_assert_uint_eq(value[8], 160);
	capture = parse_registers(0x100, WORDS(HEAD, PERF_SAMPLE_REGS_ABI_64, 80, 0));
	ck_assert(!capture.user.arch && !capture.has_stack);
}

TEST(a_program_that_cannot_be_unwound_among_those_that_can_has_a_cut_stack)
{
	struct capture capture =
		parse_registers(0x180, WORDS(HEAD, PERF_SAMPLE_REGS_ABI_32, 70, 80, 0));

	ck_assert(!capture.user.arch && capture.has_stack);
}

TEST(a_record_and_its_time_are_read_across_the_end_of_a_ring)
{
	const struct perf_event_header header = { .type = PERF_RECORD_LOST, .size = 48 };
	uint64_t words[6] = { 0, 1, 25, 7, 3, 1 }, data[8], scratch[8];

	memcpy(words, &header, sizeof(header));
	for (size_t at = 0; at < ARRAY_SIZE(data); at++) {
		struct perf_ring ring = { .data = (const uint8_t *)data,
					  .size = sizeof(data),
					  .tail = 8 * at };
		struct perf_record record;

		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			data[(at + i) % ARRAY_SIZE(data)] = words[i];
		record = ring_record(&ring, scratch);
		ck_assert_uint_eq(perf_parse_loss(&record).count, 25);
		ck_assert_uint_eq(ring_time(&ring), 3);
		ck_assert_uint_eq(perf_parse_id(&record.body, false, COMMON_SAMPLE_TYPE).time, 3);
	}
}
