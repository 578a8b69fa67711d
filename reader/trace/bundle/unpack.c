#include "reader/trace/bundle/unpack.h"

#include <xxhash.h>

#include "base/io.h"
#include "base/map.h"
#include "base/parking.h"
#include "dso/elf/hash.h"
#include "reader/trace/bundle/tar.h"

#define BLOCK (64 * KIB)
/* What a bundle may unpack to: so much, and so many times its size. */
#define FREE_EXPANSION (1024 * MIB)
#define MOST_EXPANSION 1000
/* What an entry counts as besides its contents, so that their number is bounded too. */
#define ENTRY_WEIGHT (4 * KIB)
#define CANNOT_UNPACK "cannot unpack it into a temporary file (TMPDIR says where)"

struct unpacker {
	struct bundle *bundle;
	const char *name;
	const struct listener *listener;
	struct tar tar;
	struct tar_stream *stream;
	struct archive_entry *entry;
	struct map by_name; /* a name's hash and a serial number, to a member */
	uint64_t allowance; /* of bytes */
	size_t missing;
};

enum extraction {
	EXTRACTED,
	MEMBER_DAMAGED,
	ARCHIVE_DAMAGED,
	EXTRACTION_FAILED,
};

bool bundle_is_head(const uint8_t *head, size_t size)
{
	return size >= BUNDLE_HEAD_SIZE &&
	       (memcmp(head, ZSTD_HEAD, strlen(ZSTD_HEAD)) == 0 ||
		memcmp(head, "PaxHeader/", strlen("PaxHeader/")) == 0 ||
		memcmp(head, MANIFEST_NAME, sizeof(MANIFEST_NAME)) == 0);
}

static const char *entry_name(const struct unpacker *unpacker)
{
	return unpacker->tar.archive_entry_pathname(unpacker->entry) ?: "";
}

/* After a warning, which is about an extended header, the member itself can still be read. */
static int next_entry(struct unpacker *unpacker)
{
	int result =
		unpacker->tar.archive_read_next_header(unpacker->tar.archive, &unpacker->entry);

	unpacker->bundle->is_broken |= result < ARCHIVE_OK;
	return result == ARCHIVE_WARN ? ARCHIVE_OK : result;
}

static bool read_manifest(struct unpacker *unpacker, struct error *err)
{
	struct tar *tar = &unpacker->tar;
	struct bundle *bundle = unpacker->bundle;
	uint64_t size;
	char *text;

	if (next_entry(unpacker) != ARCHIVE_OK || !streq(entry_name(unpacker), MANIFEST_NAME))
		return fail(err,
			    "not a trace or a bundle, but some other archive or compressed file");
	size = tar->archive_entry_size(unpacker->entry);
	if (size > MANIFEST_MAX_SIZE)
		return fail(err, "the manifest is over the limit of 16 MiB");
	text = (char *)buffer_room(&bundle->text, size + 1);
	if (!text)
		return fail_memory(err);
	if (tar->archive_read_data(tar->archive, text, size) != (ssize_t)size) {
		bundle->is_broken = true;
		return fail(err, "the bundle is cut short or damaged within its manifest");
	}
	text[size] = '\0';
	if (!manifest_parse(&bundle->manifest, text, err)) {
		bundle->is_broken = bundle->manifest.is_damaged;
		return fail_within(err, "the manifest%s", bundle->is_broken ? " is damaged" : "");
	}
	if (bundle->manifest.is_damaged)
		tell_warning(unpacker->listener, "%s: its list of files is damaged",
			     unpacker->name);
	return true;
}

static enum extraction extract(struct unpacker *unpacker, const struct member *member, int fd,
			       struct error *err)
{
	struct tar *tar = &unpacker->tar;
	struct timespec mtime = { .tv_sec = tar->archive_entry_mtime(unpacker->entry),
				  .tv_nsec = tar->archive_entry_mtime_nsec(unpacker->entry) };
	struct cookie content;
	char block[BLOCK];
	bool written = fd >= 0;
	ssize_t got = 0;

	if (tar->archive_entry_filetype(unpacker->entry) != AE_IFREG ||
	    (uint64_t)tar->archive_entry_size(unpacker->entry) != member->size)
		return MEMBER_DAMAGED;
	while (written && (got = tar->archive_read_data(tar->archive, block, sizeof(block))) > 0)
		written = write_all(fd, block, got);
	if (!written || !hash_content(fd, &content)) {
		error_set_errno(err, CANNOT_UNPACK);
		return EXTRACTION_FAILED;
	}
	futimens(fd, (struct timespec[]){ mtime, mtime });
	if (got < 0)
		return ARCHIVE_DAMAGED;
	return cookie_equal(&content, &member->content) ? EXTRACTED : MEMBER_DAMAGED;
}

static const char *label_of(const struct unpacker *unpacker, const struct member *member)
{
	return arena_printf(&unpacker->bundle->manifest.arena, "%s(%s)", unpacker->name,
			    member->name);
}

static bool shelve(struct unpacker *unpacker, struct member *member, int *fd)
{
	struct bundle *bundle = unpacker->bundle;
	struct bundled_file file = { .label = label_of(unpacker, member),
				     .content = member->content,
				     .keys = member->keys };

	if (member->kind != MEMBER_TRACE)
		file.fd = *fd = park(*fd);
	if (member->kind == MEMBER_TRACE ?
		    !vec_push(&bundle->traces,
			      (struct bundled_trace){ .name = member->origin, .fd = *fd }) :
		    !file.label || !vec_push(&bundle->files, file))
		return false;
	member->fd = take_fd(fd);
	return true;
}

/* The first source's file becomes the pile. */
static bool pile_up(struct unpacker *unpacker, const struct member *member, int *fd)
{
	struct bundle *bundle = unpacker->bundle;
	struct bundled_source source = { .path = member->origin, .size = member->size };
	struct stat status;

	source.label = label_of(unpacker, member);
	if (!source.label || fstat(*fd, &status) != 0 ||
	    !vec_reserve(&bundle->sources, bundle->sources.len + 1))
		return false;
	source.mtime = status.st_mtim;
	if (bundle->sources.len) {
		source.offset =
			vec_last(&bundle->sources)->offset + vec_last(&bundle->sources)->size;
		if (lseek(*fd, 0, SEEK_SET) != 0 || lseek(bundle->pile, 0, SEEK_END) < 0 ||
		    !copy_stream(*fd, bundle->pile))
			return false;
	} else {
		bundle->pile = take_fd(fd);
	}
	return vec_push(&bundle->sources, source);
}

static enum extraction take_member(struct unpacker *unpacker, struct member *member,
				   struct error *err)
{
	AUTO(parked_close) int fd = open_scratch();
	enum extraction result = extract(unpacker, member, fd, err);
	bool salvages = unpacker->bundle->salvages;

	if (result == EXTRACTION_FAILED)
		return result;
	member->state = result == EXTRACTED ? MEMBER_WHOLE : MEMBER_SPOILED;
	unpacker->missing -= result != ARCHIVE_DAMAGED;
	if (result == MEMBER_DAMAGED)
		tell_warning(unpacker->listener, "%s: %s does not match its hash, and is not used",
			     unpacker->name, member->name);
	if (result != EXTRACTED && !(salvages && member->kind == MEMBER_TRACE))
		return result;
	if (member->kind == MEMBER_SOURCE && !salvages ? !pile_up(unpacker, member, &fd) :
							 !shelve(unpacker, member, &fd)) {
		error_set_errno(err, CANNOT_UNPACK);
		return EXTRACTION_FAILED;
	}
	return result;
}

static uint64_t hash_name(const char *name)
{
	return XXH3_64bits(name, strlen(name));
}

/* Serial number 0 holds how many of that name are still to come. They are taken first to last. */
static bool index_members(struct unpacker *unpacker)
{
	const struct manifest *manifest = &unpacker->bundle->manifest;

	for (size_t i = manifest->members.len; i--;) {
		uint64_t hash = hash_name(manifest->members.at[i].name);
		uint64_t serial = map_get(&unpacker->by_name, hash, 0) + 1;

		if (!map_put(&unpacker->by_name, hash, 0, serial) ||
		    !map_put_pointer(&unpacker->by_name, hash, serial, &manifest->members.at[i]))
			return false;
	}
	unpacker->missing = manifest->members.len;
	return true;
}

static struct member *claim_member(struct unpacker *unpacker)
{
	uint64_t hash = hash_name(entry_name(unpacker));
	uint64_t serial = map_get(&unpacker->by_name, hash, 0);

	if (!serial)
		return NULL;
	if (serial == 1)
		map_remove(&unpacker->by_name, hash, 0);
	else
		map_probe(&unpacker->by_name, hash, 0)->value.number--;
	return map_get_pointer(&unpacker->by_name, hash, serial);
}

/* The last checksum comes after the archive's own end. */
static bool ends_well(struct unpacker *unpacker)
{
	const void *bytes;
	ssize_t got;

	if (!unpacker->stream->zstd)
		return true;
	while ((got = tar_stream_next(unpacker->stream, &bytes)) > 0 &&
	       (uint64_t)got <= unpacker->allowance)
		unpacker->allowance -= got;
	return got == 0;
}

static bool read_members(struct unpacker *unpacker, struct error *err)
{
	struct bundle *bundle = unpacker->bundle;
	enum extraction result = EXTRACTED;

	if (!index_members(unpacker))
		return fail_memory(err);
	while ((unpacker->missing || bundle->salvages) && result <= MEMBER_DAMAGED &&
	       next_entry(unpacker) == ARCHIVE_OK) {
		uint64_t size = unpacker->tar.archive_entry_size(unpacker->entry);
		struct member *member = claim_member(unpacker);

		if (size > unpacker->allowance || size + ENTRY_WEIGHT > unpacker->allowance)
			return fail(err,
				    "it would unpack to more than the limit of 1 GiB plus %d "
				    "times its size",
				    MOST_EXPANSION);
		unpacker->allowance -= size + ENTRY_WEIGHT;
		if (member)
			result = take_member(unpacker, member, err);
	}
	if (result == ARCHIVE_DAMAGED ||
	    (bundle->salvages && !bundle->is_broken && !ends_well(unpacker)))
		bundle->is_broken = true;
	if (unpacker->missing && result != EXTRACTION_FAILED)
		tell_warning(unpacker->listener,
			     "%s is cut short or damaged: it lacks %zu of the files that it lists",
			     unpacker->name, unpacker->missing);
	return result != EXTRACTION_FAILED;
}

static void unpacker_free(struct unpacker *unpacker)
{
	tar_free(&unpacker->tar);
	tar_stream_free(unpacker->stream);
	map_free(&unpacker->by_name);
}

static ssize_t read_stream(struct archive *archive, void *stream, const void **bytes)
{
	(void)archive;
	return tar_stream_next(stream, bytes);
}

/* A hole would buy any allowance for nothing. */
static uint64_t size_without_holes(int fd)
{
	struct stat status;

	if (fstat(fd, &status) != 0)
		return 0;
	return file_has_hole(fd) ? status.st_blocks * S_BLKSIZE : status.st_size;
}

bool bundle_unpack(struct bundle *bundle, int fd, const char *name, const struct listener *listener,
		   struct error *err)
{
	AUTO(unpacker_free)
	struct unpacker unpacker = { .bundle = bundle, .name = name, .listener = listener };
	struct tar *tar = &unpacker.tar;

	unpacker.allowance = FREE_EXPANSION + MOST_EXPANSION * size_without_holes(fd);
	if (!tar_load(tar, err))
		return false;
	tar->archive = tar->archive_read_new();
	unpacker.stream = tar_stream_new(fd);
	if (!tar->archive || !unpacker.stream)
		return fail_memory(err);
	tar->archive_read_support_format_tar(tar->archive);
	bundle->is_broken = tar->archive_read_open(tar->archive, unpacker.stream, NULL, read_stream,
						   NULL) != ARCHIVE_OK;
	if (bundle->is_broken)
		return fail(err, "not a trace or a bundle, or one that is damaged at its start");
	return read_manifest(&unpacker, err) && read_members(&unpacker, err);
}

int bundle_open_source(const struct bundle *bundle, const struct bundled_source *source)
{
	AUTO_CLOSE int fd = open_scratch();

	if (fd < 0 || !copy_part(bundle->pile, fd, source->offset, source->offset + source->size) ||
	    futimens(fd, (struct timespec[]){ source->mtime, source->mtime }) != 0)
		return -1;
	return take_fd(&fd);
}

void bundle_free(struct bundle *bundle)
{
	vec_each (trace, &bundle->traces)
		close(trace->fd);
	vec_each (file, &bundle->files)
		parked_close(&file->fd);
	if (bundle->sources.len)
		close(bundle->pile);
	vec_free(&bundle->sources);
	vec_free(&bundle->traces);
	vec_free(&bundle->files);
	manifest_free(&bundle->manifest);
	buffer_free(&bundle->text);
}
