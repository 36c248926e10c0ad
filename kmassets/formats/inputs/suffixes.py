"""What a file's suffix says about it. Each is in lower case."""


def _suffixes(words: str) -> tuple[str, ...]:
    return tuple(f".{word}" for word in words.split())


SOUND_SUFFIXES = _suffixes(
    "wav flac mp3 ogg opus sph nist aif aiff aifc au snd caf w64 rf64 wave wavex bwf oga mp2 voc avr paf pvf sd2 sds "
    "sf ircam iff svx 8svx wve xi"
)
"""What soundfile reads, less .raw, which has no header, and .mat and .htk, which seldom hold audio."""

MEDIA_SUFFIXES = _suffixes(
    "m4a m4b m4r qta aac adts wma amr awb 3ga ape mka weba spx wv tta tak shn mpc mpa m2a mpga ac3 eac3 ec3 dts thd "
    "mlp ra oma aa3 qcp dss gsm g722 nsp "
    "mp4 m4v mov qt 3gp 3gpp 3g2 webm mkv avi wmv asf flv f4v ogv ogx mpg mpeg vob ts mts m2ts mxf nut rm rmvb dv"
)
"""What only FFmpeg reads: the audio of phones and browsers, and video. People convert these to the kinds above."""

AUDIO_SUFFIXES = SOUND_SUFFIXES + MEDIA_SUFFIXES

HEADERLESS_SUFFIXES = _suffixes("pcm raw ul al ulaw alaw mulaw g711 sw uw sb ub s16 s16le f32 f32le l16 sln vox")

TABLE_SUFFIXES = _suffixes("parquet arrow")
COMPRESSED_TAR_SUFFIXES = _suffixes("tar.gz tgz tar.bz2 tar.xz tar.zst")
CONTAINER_SUFFIXES = (".tar", *TABLE_SUFFIXES, *COMPRESSED_TAR_SUFFIXES)
"""Files that hold many recordings. The compressed ones are known only so that they are refused by name."""

ARCHIVE_SUFFIXES = _suffixes("zip tar tgz gz bz2 xz zst 7z rar parquet arrow h5 hdf5 tfrecord mdb ark lca")

NOT_SPEECH_SUFFIXES = frozenset(
    _suffixes(
        "txt text trans trn lab phn wrd ltr textgrid eaf ctm stm rttm uem srt vtt lrc cue m3u xml json jsonl tsv csv "
        "scp list lst yaml yml toml ini cfg conf log out err md rst pdf doc docx odt rtf xls xlsx htm html css js "
        "py pyc ipynb sh bat pl md5 sha1 sha256 lock db url lnk jpg jpeg png gif svg bmp webp mid midi "
        "heic heif dng aae thm identifier "
        "pth ckpt onnx model index joblib km len ids mvn done"
    )
)
"""Transcripts, lists, documents, pictures, programs and models."""


def suffix_of(file: str) -> str:
    """The suffix of a path with forward slashes, or nothing."""
    _, dot, suffix = file.rpartition(".")
    return f".{suffix.lower()}" if dot and "/" not in suffix else ""
