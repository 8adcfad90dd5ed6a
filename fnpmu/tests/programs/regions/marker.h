/* USDT markers, in the format of SystemTap's notes. */
#pragma once

/* A build can pretend that its sections were moved by this much after linking. */
#ifndef MOVED
#define MOVED "0"
#endif

#define MARKER_NOTE(provider, name, address, semaphore) \
    MARKER_NOTE_WITH(provider, name, address, semaphore, "")

#define MARKER_NOTE_WITH(provider, name, address, semaphore, arguments, ...) \
    __asm__ volatile("1: nop\n" \
                     ".ifndef _.stapsdt.base\n" \
                     ".pushsection .stapsdt.base, \"a\", \"progbits\"\n" \
                     "_.stapsdt.base: .byte 0\n" \
                     ".popsection\n" \
                     ".endif\n" \
                     ".pushsection .note.stapsdt, \"\", \"note\"\n" \
                     ".balign 4\n" \
                     ".4byte 8, 3f - 2f, 3\n" \
                     ".asciz \"stapsdt\"\n" \
                     "2: .8byte " address " - " MOVED ", _.stapsdt.base - " MOVED ", " semaphore "\n" \
                     ".asciz \"" #provider "\", \"" #name "\", \"" arguments "\"\n" \
                     "3: .balign 4\n" \
                     ".popsection\n" :: __VA_ARGS__ : "memory")

#define MARKER(provider, name) MARKER_NOTE(provider, name, "1b", "0")

#define MARKER_WITH(provider, name, number, pointer) \
    MARKER_NOTE_WITH(provider, name, "1b", "0", "-8@%0 8@%1", "nor"(number), "r"(pointer))

#define SEMAPHORE(name) volatile unsigned short name __attribute__((section(".probes"), used))

/* It is passed only while a probe has raised its semaphore. */
#define GUARDED_MARKER(provider, name, semaphore) \
    do { \
        if (semaphore) \
            MARKER_NOTE(provider, name, "1b", #semaphore " - " MOVED); \
    } while (0)
