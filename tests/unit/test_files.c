/* Paths, files, drafts and the identity of a file. */
#include <errno.h>

#include "base/draft.h"
#include "base/identity.h"
#include "tests/unit/harness.h"

static struct path make_scratch(void)
{
	struct path path = path_printf("%s/tr-test.XXXXXX", getenv("TMPDIR") ?: "/tmp");

	ck_assert_ptr_nonnull(mkdtemp(path.text));
	return path;
}

TEST(paths_are_taken_apart)
{
	ck_assert_str_eq(path_base("/a/b.so"), "b.so");
	ck_assert_str_eq(path_directory("/a/b.so").text, "/a");
	ck_assert_str_eq(path_directory("/a").text, "/");
	ck_assert_str_eq(path_directory("a").text, ".");
	ck_assert_str_eq(path_printf("%*s", PATH_MAX, "a").text, "");
}

TEST(only_a_regular_file_is_opened)
{
	struct path top = make_scratch(), fifo = path_printf("%s/fifo", top.text);

	ck_assert_int_eq(mkfifo(fifo.text, 0600), 0);
	ck_assert(open_regular(fifo.text) < 0 && errno == EINVAL);
	ck_assert(open_regular(top.text) < 0 && errno == EISDIR);
	ck_assert(unlink(fifo.text) == 0 && rmdir(top.text) == 0);
}

TEST(a_draft_is_published_whole_or_leaves_nothing)
{
	struct path top = make_scratch(), deep = path_printf("%s/a/b", top.text);
	struct path file = path_printf("%s/number", deep.text);
	struct draft kept = DRAFT_INIT, dropped = DRAFT_INIT;
	long number;

	ck_assert(make_directories(deep.text));
	ck_assert(draft_open(&kept, deep.text) && draft_open(&dropped, deep.text));
	ck_assert(draft_is_name(path_base(kept.temporary.text)));
	ck_assert(write_all(kept.fd, "-1\n", 3) && draft_publish(&kept, file.text));
	ck_assert(!read_at(kept.fd, &number, 4, 0) && errno == ENODATA);
	draft_close(&kept);
	draft_close(&dropped);
	ck_assert(read_number(file.text, &number) && number == -1);
	ck_assert(unlink(file.text) == 0 && rmdir(deep.text) == 0);
	ck_assert(rmdir(path_directory(deep.text).text) == 0 && rmdir(top.text) == 0);
}

TEST(an_absent_cookie_neither_matches_nor_contradicts)
{
	struct cookie absent = {}, shorter = cookie_from("\xde\xad", 2), parsed;

	ck_assert(!cookie_parse("", &parsed) && !cookie_parse("abc", &parsed));
	ck_assert(!cookie_parse("0x", &parsed) && cookie_parse("DEad01", &parsed));
	ck_assert_str_eq(cookie_hex(&parsed).text, "dead01");
	ck_assert(cookie_equal(&parsed, &parsed) && cookie_contradicts(&parsed, &shorter));
	ck_assert(!cookie_equal(&absent, &absent) && !cookie_contradicts(&parsed, &absent));
}

TEST(loads_tie_offsets_to_addresses)
{
	const struct load load = { .offset = 0x640, .address = 0x201640, .size = 0x100 };
	const struct loads loads = { .at = &load, .len = 1 };
	uint64_t found;

	ck_assert(loads_address(loads, 0x73f, &found) && found == 0x20173f);
	ck_assert(loads_offset(loads, 0x201640, &found) && found == 0x640);
	ck_assert(!loads_address(loads, 0x63f, &found) && !loads_address(loads, 0x740, &found));
}
