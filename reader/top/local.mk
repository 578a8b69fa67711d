libreader_a_SOURCES += \
	reader/top/board.c reader/top/board.h \
	reader/top/feed.c reader/top/feed.h \
	reader/top/lexicon.c reader/top/lexicon.h \
	reader/top/table.c reader/top/table.h
