#include "tests/fuzz/fuzz.h"

#include <ftw.h>

#include "format/decoder.h"

struct fuzz_target *fuzz_targets;
FILE *fuzz_out;
static struct path folder;

void fuzz_register(struct fuzz_target *target)
{
	struct fuzz_target **link = &fuzz_targets;

	while (*link && strcmp((*link)->name, target->name) < 0)
		link = &(*link)->next;
	target->next = *link;
	*link = target;
}

const struct fuzz_target *fuzz_find(const char *name)
{
	const struct fuzz_target *target = fuzz_targets;

	while (target && !streq(target->name, name))
		target = target->next;
	return target;
}

void fuzz_abort(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
	abort();
}

void fuzz_touch(const void *data, size_t size)
{
	const volatile uint8_t *bytes = data;

	for (size_t i = 0; i < size; i++)
		(void)bytes[i];
}

void fuzz_touch_string(const char *string)
{
	fuzz_touch(string, strlen(string) + 1);
}

static void hear(void *context, const char *text)
{
	(void)context;
	fuzz_touch_string(text);
}

const struct listener fuzz_listener = { .warning = hear, .note = hear };

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	return remove(path);
}

static void remove_folder(void)
{
	nftw(folder.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void fuzz_prepare(void)
{
	folder = path_printf("%s/tr-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	INSIST(mkdtemp(folder.text) && atexit(remove_folder) == 0);
	INSIST(setenv("TR_CACHE_DIR", folder.text, 1) == 0);
	INSIST(setenv("TR_SYSTEM_CACHE_DIR", folder.text, 1) == 0);
	INSIST(unsetenv("DEBUGINFOD_URLS") == 0);
	fuzz_out = fopen("/dev/null", "we");
	INSIST(fuzz_out);
}

const char *fuzz_folder(void)
{
	return folder.text;
}

struct cursor fuzz_part(struct cursor *in)
{
	const uint8_t *end = in->left ? memmem(in->at, in->left, PART, strlen(PART)) : NULL;
	struct cursor part = cursor_take(in, end ? (size_t)(end - in->at) : in->left);

	cursor_take(in, end ? strlen(PART) : 0);
	return cursor_over(part.at, part.left);
}

char *fuzz_string(struct cursor in)
{
	char *string = calloc(1, in.left + 1);

	INSIST(string);
	cursor_copy(&in, string, in.left);
	return string;
}

void *fuzz_copy(struct cursor in)
{
	void *copy = malloc(in.left ?: 1);

	INSIST(copy);
	cursor_copy(&in, copy, in.left);
	return copy;
}

void seed_take(struct seeds *seeds, struct buffer *seed)
{
	INSIST(!seed->failed && vec_push(seeds, *seed));
	*seed = (struct buffer){};
}

void seed_bytes(struct seeds *seeds, const void *data, size_t size)
{
	struct buffer seed = {};

	buffer_bytes(&seed, data, size);
	seed_take(seeds, &seed);
}

void seeds_free(struct seeds *seeds)
{
	vec_each (seed, seeds)
		buffer_free(seed);
	vec_free(seeds);
}

static bool refuse_damage(void *context, const struct damage *damage, struct error *err)
{
	(void)context;
	return fail(err, "%s", damage->cause);
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	(void)context, (void)mark, (void)err;
	return true;
}

void fuzz_check_trace(int fd)
{
	struct visitor visitor = { .damage = refuse_damage, .mark = take_mark };
	struct decoded decoded;
	struct error err;

	lseek(fd, 0, SEEK_SET);
	if (!decode_trace(cursor_over(NULL, 0), fd, &visitor, &decoded, &err))
		fuzz_abort(__FILE__, __LINE__, err.text);
	INSIST(decoded.finished);
}
