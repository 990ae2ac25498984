# Builds the C parts into $(OUT). Each folder says what it makes in its own rules.mk.
OUT ?= ../build/native
CFLAGS ?= -O2
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes
COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS) $(CFLAGS)

.PHONY: all
all:

$(OUT):
	mkdir -p $@

include $(wildcard */rules.mk)
