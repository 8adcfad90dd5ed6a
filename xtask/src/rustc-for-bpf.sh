#!/bin/sh
# Wraps rustc. Cargo's `-C metadata` ends up in symbol names, and it hashes the path of the
# standard library's source. A package's name and version are as unique, and the same everywhere.
case " $* " in
*" --target bpfel-unknown-none "*) ;;
*) exec "$@" ;;
esac
for argument do
    shift
    case $argument in
    metadata=*) argument="metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION" ;;
    esac
    set -- "$@" "$argument"
done
exec "$@"
