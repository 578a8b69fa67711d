/*
 * The cache's files. The parts are `markers`, `providers`, `recent` and `saved`, a query, and one
 * of the store's notes. Checksums are added here, and three bytes stand for what cannot be guessed.
 */
#include <fcntl.h>

#include "dso/elf/hash.h"
#include "probe/cache/cache.h"
#include "probe/cache/index.h"
#include "tests/fuzz/elf_forge.h"

#define PROGRAM_PATH "\1"
#define PROGRAM_VERSION "\2"
#define MAP_VERSION "\3"

static struct path make_program(void)
{
	static const struct forged_section notes = { .name = ".note.stapsdt", .type = SHT_NOTE };
	static const char note[] = "\x08\0\0\0\x24\0\0\0\3\0\0\0stapsdt\0\0\x10\0\0\0\0\0\0"
				   "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0shop\0order\0";
	struct path path = path_printf("%s/program", fuzz_folder());
	AUTO_CLOSE int to = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	struct cursor in = cursor_over(note, sizeof(note));
	AUTO_CLOSE int from = to < 0 ? -1 : elf_forge(EM_X86_64, &notes, 1, &in);

	INSIST(to < 0 || copy_file(from, to, FORGED_AT(3)));
	return path;
}

static struct file_version version_at(const char *path)
{
	struct stat status;

	return stat(path, &status) == 0 ? file_version_of(&status) :
					  (struct file_version){ .text = "" };
}

static void write_table(const struct store *store, const char *name, struct cursor in)
{
	struct path program = make_program();
	struct file_version own = version_at(program.text),
			    map = version_at(store_path(store, PROBE_FOLDER, "providers").text);
	const char *stand_ins[] = { program.text, own.text, map.text };
	AUTO(buffer_free) struct buffer out = {};
	bool is_sealed = !streq(name, "saved");
	struct error err;

	table_remove(store, name);
	for (size_t line = 0; in.left;) {
		uint8_t byte = cursor_u8(&in);

		if (byte == '\n' && line && !is_sealed)
			table_put_field(&out, table_checksum(out.at + line, out.len - line).text);
		if (byte && byte <= ARRAY_SIZE(stand_ins))
			buffer_printf(&out, "%s", stand_ins[byte - 1]);
		else
			buffer_bytes(&out, &byte, 1);
		line = byte == '\n' ? out.len : line;
	}
	if (out.len && is_sealed) {
		INSIST(table_write(&out, store, name, true, &err));
	} else if (out.len) {
		/* table_write() would sync it, which is slow. */
		AUTO_CLOSE int fd = creat(store_path(store, PROBE_FOLDER, name).text, 0600);

		INSIST(write_all(fd, out.at, out.len));
	}
}

static void look_up(const struct store *store, struct cursor in)
{
	AUTO(probe_sites_free) struct probe_sites sites = {};
	AUTO(sdt_index_close) struct sdt_index index = SDT_INDEX_INIT;
	AUTO_VEC struct strings names = {};
	AUTO(arena_free) struct arena arena = {};
	AUTO_FREE char *text = fuzz_string(in);
	struct probe_query query;
	struct error err;

	INSIST(probe_cache_names(store, &arena, &names));
	if (!probe_query_parse(&query, text, &arena, &err))
		return;
	INSIST(sdt_index_open(&index, store, false, &fuzz_listener, &err) &&
	       sdt_index_select(&index, &query, &sites));
	probe_cache_lookup(&(struct probe_cache){ .store = *store, .listener = &fuzz_listener },
			   &query, NULL, &sites, &err);
	vec_each (site, &sites)
		fuzz_touch_string(site->arguments);
}

static void read_note(const struct store *store, struct cursor in)
{
	static const struct stamp stamp;
	struct cookie name = hash_bytes(&stamp, sizeof(stamp));
	struct path path = store_path(store, "seen", cookie_hex(&name).text);
	AUTO_FREE char *text = fuzz_string(in);
	struct cookies cookies;
	struct error err;

	INSIST(store_prepare(store, "seen", &err));
	unlink(path.text);
	if (symlink(text, path.text) == 0 && store_recall(store, &stamp, &cookies))
		INSIST(cookies.content.len && cookies.content.len <= COOKIE_MAX);
}

static void run(struct cursor in)
{
	static const char *const names[] = { "markers", "providers", "recent", "saved" };
	struct store store;
	struct error err;

	INSIST(store_locate(&store, &err) && store_prepare(&store, PROBE_FOLDER, &err));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		write_table(&store, names[i], fuzz_part(&in));
	look_up(&store, fuzz_part(&in));
	read_note(&store, in);
}

#define FILE_AND_VERSION PROGRAM_PATH "\t" PROGRAM_VERSION
#define TABLES                                                                                     \
	"tr-probe-cache\tmarkers\t1\nsurveyed\nfile\t" FILE_AND_VERSION "\t01ab\n"                 \
	"site\tshop\torder\t1000\t1000\t0\t8@%rax\\t\n" PART                                       \
	"tr-probe-cache\tproviders\t1\nprovider\tshop\t" FILE_AND_VERSION "\torder\tpay\n" PART    \
	"tr-probe-cache\trecent\t1\nmap\t" MAP_VERSION "\nused\tshop\torder\t" FILE_AND_VERSION    \
	"\n" PART "tr-probe-cache\tsaved\t1\n"                                                     \
	"uprobe\tshop\tadd\t" PROGRAM_PATH "\t01ab\t1\t2\t1000\t1000\tadd+0\tn=%di:u64\n"          \
	"kprobe\tio\tread\tvfs_read+4\t34da\t0\t0\t0\t4\tvfs_read+4\t\n" PART

static void sow(struct seeds *seeds)
{
	seed_literal(seeds, TABLES "shop:order" PART "01ab,02,03,04");
	seed_literal(seeds, TABLES "*:*@prog*" PART "01ab,,,");
}

FUZZ_TARGET("cache", 500)
