using System;
using System.Linq;

/// <summary>The player's command line. README.md lists the flags.</summary>
public static class Flags
{
    static readonly string[] words = Environment.GetCommandLineArgs();

    public static bool Has(string flag) => words.Contains(flag);

    public static string Text(string flag, string fallback = "") =>
        Has(flag) ? words[Array.IndexOf(words, flag) + 1] : fallback;

    public static int Int(string flag, int fallback) => Has(flag) ? int.Parse(Text(flag)) : fallback;

    public static string[] List(string flag, string fallback = "") =>
        Text(flag, fallback).Split(new[] { ',' }, StringSplitOptions.RemoveEmptyEntries);
}
