#include "tests/unit/harness.h"

#include <stdio.h>

#include "base/arena.h"
#include "base/io.h"

/* Only there to end a test that hangs, so it is far above what a busy machine needs. */
#define TIMEOUT_SECONDS 300

static SRunner *runner;
static struct arena names;

static const char *suite_name(const char *file)
{
	const char *name = path_base(file);

	name += starts_with(name, "test_") ? strlen("test_") : 0;
	return arena_text(&names, name, strcspn(name, "."));
}

/* The constructors of one file run in a row, so a new file name opens a new suite. */
void harness_add(const TTest *test, int rounds)
{
	static const char *file = "";
	static Suite *suite;
	TCase *tcase = tcase_create(test->name);

	if (!runner)
		runner = srunner_create(NULL);
	if (!streq(file, test->file)) {
		file = test->file;
		suite = suite_create(suite_name(file));
		srunner_add_suite(runner, suite);
	}
	tcase_set_timeout(tcase, TIMEOUT_SECONDS);
	tcase_add_loop_test(tcase, test, 0, rounds);
	suite_add_tcase(suite, tcase);
}

int main(void)
{
	int run, failed;

	srunner_run_all(runner, CK_ENV);
	run = srunner_ntests_run(runner);
	failed = srunner_ntests_failed(runner);
	srunner_free(runner);
	arena_free(&names);
	if (!run)
		fputs("no test has that name\n", stderr);
	return run && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
