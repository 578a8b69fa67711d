/*
 * libFuzzer's entry points, for scripts/fuzz. FUZZ_TARGET names the target; without it, the names
 * are listed. The target's seeds are written into FUZZ_CORPUS, if that is set.
 */
#include <fcntl.h>

#include "tests/fuzz/fuzz.h"

#define ENTRY __attribute__((visibility("default")))

ENTRY int LLVMFuzzerInitialize(int *argc, char ***argv);
ENTRY int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const struct fuzz_target *chosen;

static void write_seeds(const char *corpus)
{
	AUTO(seeds_free) struct seeds seeds = {};

	chosen->sow(&seeds);
	for (size_t i = 0; i < seeds.len; i++) {
		AUTO_CLOSE int fd = open(path_printf("%s/seed-%zu", corpus, i).text,
					 O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);

		INSIST(fd >= 0 && write_all(fd, seeds.at[i].at, seeds.at[i].len));
	}
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer has it so */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET"), *corpus = getenv("FUZZ_CORPUS");

	(void)argc, (void)argv;
	chosen = name ? fuzz_find(name) : NULL;
	if (!chosen) {
		if (name)
			fprintf(stderr, "there is no target '%s', only these:\n", name);
		for (const struct fuzz_target *each = fuzz_targets; each; each = each->next)
			puts(each->name);
		exit(name ? 2 : 0);
	}
	fuzz_prepare();
	if (corpus)
		write_seeds(corpus);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	chosen->run(cursor_over(data, size));
	return 0;
}
