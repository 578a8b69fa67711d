/*
 * A bundle's manifest: what is parsed must print as a manifest that parses to the same. Any further
 * parts are members, each a line with its name and then its bytes, and are unpacked from a tar.
 */
#include <inttypes.h>
#include <xxhash.h>

#include "dso/elf/hash.h"
#include "reader/trace/input.h"
#include "reader/views/check/check.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/forge.h"

#define TAR_BLOCK 512
#define MOST_MEMBERS 8

static void check_same(const struct member *a, const struct member *b)
{
	INSIST(a->kind == b->kind && a->size == b->size && cookie_equal(&a->content, &b->content));
	INSIST(streq(a->name, b->name) && streq(a->origin, b->origin));
	INSIST(a->keys.len == b->keys.len);
	for (size_t i = 0; i < a->keys.len; i++)
		INSIST(streq(a->keys.at[i], b->keys.at[i]));
}

static void check_manifest(struct cursor in)
{
	AUTO(manifest_free) struct manifest first = {};
	AUTO(manifest_free) struct manifest second = {};
	AUTO(buffer_free) struct buffer printed = {};
	AUTO_FREE char *text = fuzz_string(in);
	struct error err;

	if (!manifest_parse(&first, text, &err))
		return;
	manifest_print(&first, &printed);
	INSIST(!printed.failed && manifest_parse(&second, (char *)printed.at, &err));
	INSIST(!second.is_damaged && first.members.len == second.members.len);
	for (size_t i = 0; i < first.members.len; i++)
		check_same(&first.members.at[i], &second.members.at[i]);
}

/* In the format of Version 7 tar: a name, then numbers in octal. */
static void put_member(struct buffer *tar, const char *name, struct cursor bytes)
{
	static const char zeros[TAR_BLOCK];
	char header[TAR_BLOCK] = "";
	unsigned sum = 0;

	snprintf(header, 100, "%.*s", (int)strcspn(name, "\n"), name);
	snprintf(header + 124, 12, "%011o", (unsigned)bytes.left);
	memset(header + 148, ' ', 8);
	for (size_t i = 0; i < sizeof(header); i++)
		sum += (uint8_t)header[i];
	snprintf(header + 148, 7, "%06o", sum & 0777777);
	buffer_bytes(tar, header, sizeof(header));
	buffer_bytes(tar, bytes.at, bytes.left);
	buffer_bytes(tar, zeros, -bytes.left % TAR_BLOCK);
}

/* The first seal counts, so an input can still bring a wrong one. */
static void put_manifest(struct buffer *tar, struct cursor manifest)
{
	AUTO(buffer_free) struct buffer sealed = {};

	buffer_bytes(&sealed, manifest.at, manifest.left);
	buffer_printf(&sealed, "seal\t%016" PRIx64 "\n", XXH3_64bits(manifest.at, manifest.left));
	put_member(tar, MANIFEST_NAME, cursor_over(sealed.at, sealed.len));
}

static void unpack(struct cursor manifest, struct cursor in)
{
	AUTO(buffer_free) struct buffer tar = {};
	AUTO(input_close) struct input input = { .fd = -1 };
	AUTO_CLOSE int fd = -1;
	struct error err;

	put_manifest(&tar, manifest);
	for (unsigned i = 0; i < MOST_MEMBERS && in.left; i++) {
		struct cursor part = fuzz_part(&in);
		AUTO_FREE char *name = fuzz_string(part);

		cursor_take(&part, strcspn(name, "\n") + 1);
		put_member(&tar, name, part);
	}
	fd = forge_open(tar.at, tar.len);
	if (input_open(&input, path_of_fd(fd).text, false, &(struct read_options){}, &fuzz_listener,
		       &err))
		INSIST(input.is_bundle && input.fd >= 0 && input.trace_name);
	check_file(path_of_fd(fd).text, &(struct read_options){}, NULL, fuzz_out, &fuzz_listener,
		   &(bool){ false }, &err);
}

static void run(struct cursor in)
{
	struct cursor manifest = fuzz_part(&in);

	check_manifest(manifest);
	if (in.left)
		unpack(manifest, in);
}

static void sow(struct seeds *seeds)
{
	struct cookie hash = hash_bytes("abc", 3);
	struct cookie_text hex = cookie_hex(&hash);
	struct buffer seed = {};

	buffer_printf(&seed, "tr-bundle 1\ntrace\t%s\t3\ttraces/a\t\ta%%09b.dat\n", hex.text);
	buffer_printf(&seed, "file\t%s\t3\tfiles/b\tbuild-id/01ab,code/02\t/bin/b\tmore\n",
		      hex.text);
	buffer_printf(&seed, "source\t%s\t3\tsources/c\t\t/c.c\nlater\tkind\n", hex.text);
	seed_bytes(seeds, seed.at, seed.len);
	put_literal(&seed, PART "traces/a\nabc" PART "files/b\nabc" PART "sources/c\nabc");
	seed_take(seeds, &seed);
}

FUZZ_TARGET("bundle", 3000)
