"""Gets an app's code to its workers, in one of three ways. Each ends as an `AppPackage` that a worker opens.

- By value (`loading`), for an app defined in a script. Importing the script would run it again, so the app
  is pickled. Nothing is stored, so a later stack cannot load this version.
- As a snapshot of its Python sources (`snapshots`), for an app that is run in place. Runs keep the code that
  they began with after an edit, and the app still reads and writes the real files beside it.
- As a bundle of its whole folder (`bundles`), for a deploy or a cluster. The workers may be on machines that
  do not have the folder, so they unpack a read-only copy, data files included.
"""
