/* Each conformance vector decodes to its JSON, and the writer still writes the same bytes. */
#include <fcntl.h>
#include <glob.h>

#include "base/io.h"
#include "tests/unit/dump.h"
#include "tests/unit/examples.h"
#include "tests/unit/harness.h"

static void check_vector(const char *dat)
{
	struct path json = path_printf("%.*s.json", (int)(strlen(dat) - strlen(".dat")), dat);
	AUTO(buffer_free) struct buffer expected = {};
	AUTO_CLOSE int fd = open(dat, O_RDONLY | O_CLOEXEC);
	AUTO_FREE char *found = NULL;
	size_t size;
	FILE *out = open_memstream(&found, &size);

	ck_assert_msg(fd >= 0 && out && read_file(json.text, &expected), "cannot read %s", dat);
	dump_trace(fd, out);
	ck_assert_int_eq(fclose(out), 0);
	ck_assert_msg(streq(found, buffer_text(&expected)), "%s decodes to\n%.2000s", dat, found);
}

TEST(each_vector_decodes_to_its_json)
{
	glob_t vectors;

	ck_assert_int_eq(glob(TOP_SRCDIR "/spec/vectors/*.dat", 0, NULL, &vectors), 0);
	for (size_t i = 0; i < vectors.gl_pathc; i++)
		check_vector(vectors.gl_pathv[i]);
	globfree(&vectors);
}

static void check_written(const char *name, struct buffer written)
{
	AUTO(buffer_free) struct buffer vector = {};

	ck_assert(read_file(path_printf(TOP_SRCDIR "/spec/vectors/%s.dat", name).text, &vector));
	ck_assert_uint_eq(written.len, vector.len);
	ck_assert_mem_eq(written.at, vector.at, vector.len);
	buffer_free(&written);
}

/* Only without compression, whose bytes depend on the version of zstd. */
TEST(the_writer_gives_the_bytes_of_the_vectors)
{
	check_written("small", example_small());
	check_written("merged", example_merged());
	check_written("heap", example_heap());
	check_written("marks", example_marks());
	check_written("marks-small", example_marks_small());
	check_written("full", example_full(COMPRESS_NONE));
	check_written("two-segments", example_two_segments(COMPRESS_NONE));
}
