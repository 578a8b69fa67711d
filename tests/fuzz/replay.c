/*
 * The driver for `make check-fuzz`, which works with any compiler.
 *
 *	replay			every target: its seeds, what once failed, and mutations of them
 *	replay TARGET		the same for one
 *	replay TARGET FILE...	only those inputs
 *
 * What once failed is in the folder that FUZZ_FOUND names, as TARGET-ANYTHING. The mutations are
 *the same on every run. After a failure, the file LAST_INPUT holds the input.
 */
#include <fcntl.h>
#include <glob.h>
#include <sys/resource.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/random.h"

#define LAST_INPUT "fuzz-input"
/* Far more than any input needs, also on a busy machine. It turns a hang into a failure. */
#define PATIENCE_SECONDS 120
/* ASan keeps up to half of this for itself. */
#define MOST_RESIDENT_KIB (1 << 20)
#define LONGEST_SPLICE 32

static void try_input(const struct fuzz_target *target, const struct buffer *input)
{
	AUTO_FREE void *copy = fuzz_copy(cursor_over(input->at, input->len));
	struct rusage usage;

	alarm(PATIENCE_SECONDS);
	target->run(cursor_over(copy, input->len));
	alarm(0);
	INSIST(getrusage(RUSAGE_SELF, &usage) == 0 && usage.ru_maxrss < MOST_RESIDENT_KIB);
}

/* Puts `bytes` in place of `size` bytes at `at`, or of as many as there are. */
static void replace(struct buffer *input, size_t at, size_t size, struct cursor bytes)
{
	struct buffer out = {};
	size_t end = MIN(at + size, input->len);

	buffer_bytes(&out, input->at, at);
	buffer_bytes(&out, bytes.at, bytes.left);
	buffer_bytes(&out, input->at + end, input->len - end);
	INSIST(!out.failed);
	buffer_free(input);
	*input = out;
}

static void mutate(struct buffer *input, const struct seeds *seeds, uint64_t *random)
{
	static const uint8_t edges[] = { 0, 1, 0x7f, 0x80, 0xff };
	const struct buffer *donor = &seeds->at[random_below(random, seeds->len)];
	size_t at = random_below(random, input->len), from = random_below(random, donor->len);
	size_t size = 1 + random_below(random, LONGEST_SPLICE);
	AUTO(buffer_free) struct buffer number = {};

	switch (random_below(random, 6)) {
	case 0:
		input->at[at] ^= 1 << size % 8;
		break;
	case 1:
		input->at[at] = donor->at[from];
		break;
	case 2:
		memset(input->at + at, edges[from % sizeof(edges)],
		       MIN((size_t)1 << size % 4, input->len - at));
		break;
	case 3:
		buffer_uint(&number, random_wide(random));
		replace(input, at, 1, cursor_over(number.at, number.len));
		break;
	case 4:
		replace(input, at, size, cursor_over(donor->at + from, 1));
		break;
	default:
		replace(input, at, from % 2 * size,
			cursor_over(donor->at + from, MIN(size, donor->len - from)));
	}
}

static void add_file(struct seeds *seeds, const char *path)
{
	struct buffer input = {};

	if (!read_file(path, &input)) {
		perror(path);
		exit(2);
	}
	seed_take(seeds, &input);
}

static void add_findings(struct seeds *seeds, const char *target)
{
	glob_t found;

	glob(path_printf("%s/%s-*", getenv("FUZZ_FOUND") ?: "found", target).text, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		add_file(seeds, found.gl_pathv[i]);
	globfree(&found);
}

static void run_seeded(const struct fuzz_target *target)
{
	AUTO_CLOSE int last = open(LAST_INPUT, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
	AUTO(seeds_free) struct seeds seeds = {};
	uint64_t random = 0;

	target->sow(&seeds);
	add_findings(&seeds, target->name);
	printf("fuzz %s: %zu seeds, %u mutations\n", target->name, seeds.len, target->rounds);
	fflush(stdout);
	for (size_t i = 0; i < seeds.len + target->rounds; i++) {
		const struct buffer *seed = &seeds.at[i % seeds.len];
		AUTO(buffer_free) struct buffer input = {};

		buffer_bytes(&input, seed->at, seed->len);
		for (size_t k = i < seeds.len ? 0 : 1 + random_below(&random, 4); k; k--)
			mutate(&input, &seeds, &random);
		INSIST(pwrite(last, input.at, input.len, 0) == (ssize_t)input.len &&
		       ftruncate(last, (off_t)input.len) == 0);
		try_input(target, &input);
	}
	unlink(LAST_INPUT);
}

int main(int argc, char **argv)
{
	const struct fuzz_target *chosen = argc > 1 ? fuzz_find(argv[1]) : NULL;
	AUTO(seeds_free) struct seeds files = {};

	if (argc > 1 && !chosen) {
		fputs("usage: replay [TARGET [FILE]...]\ntargets:", stderr);
		for (const struct fuzz_target *each = fuzz_targets; each; each = each->next)
			fprintf(stderr, " %s", each->name);
		fputs("\n", stderr);
		return 2;
	}
	fuzz_prepare();
	for (int i = 2; i < argc; i++) {
		add_file(&files, argv[i]);
		try_input(chosen, vec_last(&files));
	}
	for (const struct fuzz_target *each = fuzz_targets; each && argc <= 2; each = each->next)
		if (!chosen || each == chosen)
			run_seeded(each);
	return 0;
}
